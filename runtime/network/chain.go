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

	cni "github.com/containerd/go-cni"
	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"
)

const podInterface = "eth0"

// A chain is a CNI network configuration list.
type chain struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

// A plugin is one step of a chain: the little that is read here, and its whole configuration.
type plugin struct {
	kind                    string
	mapsPorts, plainPortmap bool
	masquerades             bool
	source                  []byte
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
	var nat struct {
		IPMasq bool `json:"ipMasq"`
	}
	_ = json.Unmarshal(source, &nat) // the plugin is the judge of its settings
	*p = plugin{
		kind: conf.Network.Type, mapsPorts: conf.Network.Capabilities["portMappings"], plainPortmap: isPlainPortmap(source),
		masquerades: nat.IPMasq, source: compact.Bytes(),
	}
	return nil
}

// chainFor is the chain that an attachment would get now. It has portmap, which is slow, only if that has settings
// of the user's and the pod has host ports.
func (n *Network) chainFor(a *attachment) (chain, error) {
	c := n.bridge.chain()
	if n.cfg.ConfDir != "" {
		var err error
		if c, err = readChain(n.cfg.ConfDir); err != nil {
			return chain{}, fmt.Errorf("reading --cni-conf-dir %s: %w", n.cfg.ConfDir, err)
		}
	}
	c.Plugins = slices.DeleteFunc(c.Plugins, func(p plugin) bool { return p.plainPortmap || p.kind == "portmap" && len(a.Ports) == 0 })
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
	var result *types100.Result
	err := n.run(ctx, a.Chain, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		answer, err := n.plugins.AddNetworkList(ctx, list, a.arguments(netnsPath))
		if err == nil {
			result, err = types100.NewResultFromResult(answer)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var ips []netip.Addr
	for _, config := range result.IPs {
		i := config.Interface
		elsewhere := i != nil && *i >= 0 && *i < len(result.Interfaces) && result.Interfaces[*i].Name != podInterface
		if ip, ok := netip.AddrFromSlice(config.Address.IP); ok && !elsewhere {
			ips = append(ips, ip.Unmap())
		}
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("the plugins gave %s no address: check the configuration's ipam section", podInterface)
	}
	n.primaryFirst(ips)
	return ips, nil
}

// del runs CNI DEL. The library stops at the first plugin that fails, which would leave the address allocated, so after
// a failure each plugin gets a turn by itself.
func (n *Network) del(ctx context.Context, a *attachment, netnsPath string) error {
	remove := func(ctx context.Context, list *libcni.NetworkConfigList) error {
		return n.plugins.DelNetworkList(ctx, list, a.arguments(netnsPath))
	}
	if a.complete() && n.run(ctx, a.Chain, remove) == nil {
		return nil
	}
	var errs []error
	for _, p := range slices.Backward(a.Chain.Plugins) {
		err := n.run(ctx, chain{CNIVersion: a.Chain.CNIVersion, Name: a.Chain.Name, Plugins: []plugin{p}}, remove)
		if err != nil && !alreadyGone(err, netnsPath) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// alreadyGone knows the failures of DEL that containerd overlooks, and that plugins therefore get away with.
func alreadyGone(err error, netnsPath string) bool {
	return strings.Contains(err.Error(), "not found") || netnsPath == "" && strings.Contains(err.Error(), "no such file or directory")
}

// run calls a chain's plugins, for no longer than the timeout.
func (n *Network) run(ctx context.Context, c chain, call func(context.Context, *libcni.NetworkConfigList) error) error {
	source, err := json.Marshal(c)
	if err != nil {
		return err
	}
	list, err := libcni.NetworkConfFromBytes(source)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, n.timeout, fmt.Errorf("a plugin gave no answer in %v and was killed", n.timeout))
	defer cancel()
	if err := call(ctx, list); err == nil || ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

// arguments are what the kubelet's runtimes tell plugins about a pod.
func (a *attachment) arguments(netnsPath string) *libcni.RuntimeConf {
	conf := &libcni.RuntimeConf{ContainerID: string(a.UID), NetNS: netnsPath, IfName: podInterface, Args: [][2]string{
		{"IgnoreUnknown", "1"},
		{"K8S_POD_NAMESPACE", a.Namespace},
		{"K8S_POD_NAME", a.Name},
		{"K8S_POD_UID", string(a.UID)},
		{"K8S_POD_INFRA_CONTAINER_ID", string(a.UID)},
	}}
	if len(a.Ports) > 0 {
		conf.CapabilityArgs = map[string]any{"portMappings": a.Ports}
	}
	return conf
}
