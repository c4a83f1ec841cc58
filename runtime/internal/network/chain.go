package network

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	cni "github.com/containerd/go-cni"
	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

const (
	podInterface = "eth0"
	// How long a killed plugin is waited for. What it had started then has the time to finish before it is undone.
	killWait = time.Second
)

// A chain is a CNI network configuration list.
type chain struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

// A plugin is one step of a chain: the little that is read here, and its whole configuration.
type plugin struct {
	kind      string
	mapsPorts bool
	source    []byte
}

func (p plugin) MarshalJSON() ([]byte, error) { return p.source, nil }

func (p *plugin) UnmarshalJSON(source []byte) error {
	conf, err := libcni.NetworkPluginConfFromBytes(source)
	if err != nil {
		return err
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, source); err != nil {
		return err
	}
	*p = plugin{kind: conf.Network.Type, mapsPorts: conf.Network.Capabilities["portMappings"], source: compact.Bytes()}
	return nil
}

// chainFor is the chain that an attachment would get now. It has portmap, which is slow, only if it needs it.
func (n *Network) chainFor(a *attachment) (chain, error) {
	c := n.bridge.chain()
	if n.cfg.ConfDir != "" {
		var err error
		if c, err = readChain(n.cfg.ConfDir); err != nil {
			return chain{}, fmt.Errorf("reading --cni-conf-dir %s: %w", n.cfg.ConfDir, err)
		}
	}
	if len(a.Ports) == 0 {
		c.Plugins = slices.DeleteFunc(c.Plugins, func(p plugin) bool { return p.kind == portmap.kind })
	} else if !slices.ContainsFunc(c.Plugins, func(p plugin) bool { return p.mapsPorts }) {
		c.Plugins = append(c.Plugins, portmap)
	}
	return c, nil
}

// readChain reads the first configuration in a folder, by name.
func readChain(dir string) (chain, error) {
	loaded, err := cni.New(cni.WithPluginConfDir(dir), cni.WithDefaultConf)
	if err != nil {
		return chain{}, err
	}
	conf := loaded.GetConfig().Networks[0].Config
	c := chain{CNIVersion: conf.CNIVersion, Name: conf.Name, Plugins: make([]plugin, len(conf.Plugins))}
	for i, p := range conf.Plugins {
		if err := c.Plugins[i].UnmarshalJSON([]byte(p.Source)); err != nil {
			return chain{}, err
		}
	}
	return c, nil
}

func (c chain) equal(other chain) bool {
	a, errA := json.Marshal(c)
	b, errB := json.Marshal(other)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

func (c chain) installed(binDirs []string) error {
	for _, p := range c.Plugins {
		if _, err := invoke.FindInPath(p.kind, binDirs); err != nil {
			return fmt.Errorf("CNI plugin %q is not in %s: install it (Debian: containernetworking-plugins) or set --cni-bin-dirs",
				p.kind, strings.Join(binDirs, ", "))
		}
	}
	return nil
}

// add runs CNI ADD, and returns the addresses of the pod's interface.
func (n *Network) add(ctx context.Context, a *attachment, netnsPath string) ([]netip.Addr, error) {
	var result *cni.Result
	err := n.run(ctx, a.Chain, func(ctx context.Context, plugins cni.CNI) (err error) {
		result, err = plugins.SetupSerially(ctx, string(a.UID), netnsPath, a.arguments()...)
		return err
	})
	if err != nil {
		return nil, err
	}
	var ips []netip.Addr
	for _, config := range result.Interfaces[podInterface].IPConfigs {
		if ip, ok := netip.AddrFromSlice(config.IP); ok {
			ips = append(ips, ip.Unmap())
		}
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("the plugins gave %s no address: check the configuration's ipam section", podInterface)
	}
	ipv4First(ips)
	return ips, nil
}

// del runs CNI DEL. The library stops at the first plugin that fails, which would leave the address allocated, so after
// a failure each plugin gets a turn by itself.
func (n *Network) del(ctx context.Context, a *attachment, netnsPath string) error {
	remove := func(ctx context.Context, plugins cni.CNI) error {
		return plugins.Remove(ctx, string(a.UID), netnsPath, a.arguments()...)
	}
	if a.complete() && n.run(ctx, a.Chain, remove) == nil && !a.resultCached() {
		return nil
	}
	var errs []error
	for _, p := range slices.Backward(a.Chain.Plugins) {
		errs = append(errs, n.run(ctx, chain{CNIVersion: a.Chain.CNIVersion, Name: a.Chain.Name, Plugins: []plugin{p}}, remove))
	}
	return errors.Join(errs...)
}

// resultCached tells a DEL that stopped early from one that reached the end, where the cached result is dropped.
// go-cni reports success for both if the plugin's error says "not found".
func (a *attachment) resultCached() bool {
	cached, _, _ := new(libcni.CNIConfig).GetNetworkListCachedConfig(
		&libcni.NetworkConfigList{Name: a.Chain.Name}, &libcni.RuntimeConf{ContainerID: string(a.UID), IfName: podInterface})
	return cached != nil
}

// run calls a chain's plugins, for no longer than the timeout.
func (n *Network) run(ctx context.Context, c chain, call func(context.Context, cni.CNI) error) error {
	source, err := json.Marshal(c)
	if err != nil {
		return err
	}
	plugins, err := cni.New(cni.WithPluginDir(n.cfg.BinDirs), cni.WithConfListBytes(source))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, n.timeout, fmt.Errorf("a plugin gave no answer in %v and was killed", n.timeout))
	defer cancel()

	done := make(chan error, 1)
	go func() { done <- call(ctx, plugins) }()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
		// The library kills the plugin, but then waits for any child of it that holds its output open.
		select {
		case <-done:
		case <-time.After(killWait):
		}
	}
	return context.Cause(ctx)
}

// arguments are what the kubelet's runtimes tell plugins about a pod.
func (a *attachment) arguments() []cni.NamespaceOpts {
	args := []cni.NamespaceOpts{cni.WithLabels(map[string]string{
		"IgnoreUnknown":              "1",
		"K8S_POD_NAMESPACE":          a.Namespace,
		"K8S_POD_NAME":               a.Name,
		"K8S_POD_UID":                string(a.UID),
		"K8S_POD_INFRA_CONTAINER_ID": string(a.UID),
	})}
	if len(a.Ports) > 0 {
		args = append(args, cni.WithCapabilityPortMap(a.Ports))
	}
	return args
}
