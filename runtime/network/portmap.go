package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"k8s.io/apimachinery/pkg/types"
)

// isPlainPortmap says whether a plugin is portmap with its default settings, whose work minilet's table does.
func isPlainPortmap(source []byte) bool {
	var settings map[string]json.RawMessage
	if json.Unmarshal(source, &settings) != nil || string(settings["type"]) != `"portmap"` || string(settings["snat"]) == "false" {
		return false
	}
	for name := range settings {
		if !slices.Contains([]string{"type", "name", "cniVersion", "capabilities", "snat", "backend"}, name) {
			return false
		}
	}
	return true
}

// restorePortmaps runs portmap again for the pods whose host ports it serves. Its ADD keeps the rules that it finds.
func (n *Network) restorePortmaps(ctx context.Context) error {
	if n.cfg.ConfDir == "" {
		return nil
	}
	pods, err := n.Pods()
	for _, uid := range pods {
		err = errors.Join(err, n.restorePortmap(ctx, uid))
	}
	return err
}

func (n *Network) restorePortmap(ctx context.Context, uid types.UID) error {
	if a, err := n.load(uid); err != nil || a.ownPortmap() < 0 {
		return nil // without waiting for the pod's plugins
	}
	defer n.lock(uid)()
	a, err := n.load(uid)
	if err != nil || a.ownPortmap() < 0 {
		return nil // it has left since
	}
	cached, err := n.plugins.GetCachedAttachments(string(uid))
	if err != nil || len(cached) == 0 || !isNamespace(cached[0].NetNS) {
		return err
	}
	alone := chain{CNIVersion: a.Chain.CNIVersion, Name: a.Chain.Name, Plugins: []plugin{a.Chain.Plugins[a.ownPortmap()]}}
	return n.run(ctx, alone, func(ctx context.Context, list *libcni.NetworkConfigList) error {
		arguments := a.arguments(cached[0].NetNS)
		result, err := n.plugins.GetNetworkListCachedResult(list, arguments)
		if err != nil {
			return err
		}
		if list.Plugins[0], err = libcni.InjectConf(list.Plugins[0], map[string]any{"prevResult": result}); err != nil {
			return err
		}
		_, err = n.plugins.AddNetworkList(ctx, list, arguments)
		return err
	})
}

// ownPortmap is the place in an attached pod's chain of a portmap with settings of the user's, or -1.
func (a *attachment) ownPortmap() int {
	return slices.IndexFunc(a.Chain.Plugins, func(p plugin) bool { return a.complete() && p.kind == "portmap" && !p.plainPortmap })
}

// removePortmapChains removes the iptables chains that portmap shares between all containers and never deletes.
func removePortmapChains(ctx context.Context) error {
	for _, iptables := range []string{"iptables", "ip6tables"} {
		listing, err := exec.CommandContext(ctx, iptables, "-w", "-t", "nat", "-S").Output()
		if err != nil {
			continue // then portmap could not use it either
		}
		commands := portmapRemoval(string(listing))
		if len(commands) == 0 {
			continue
		}
		restore := exec.CommandContext(ctx, iptables+"-restore", "-w", "--noflush")
		restore.Stdin = strings.NewReader("*nat\n" + strings.Join(commands, "\n") + "\nCOMMIT\n")
		if output, err := restore.CombinedOutput(); err != nil {
			return fmt.Errorf("removing portmap's %s chains: %w: %s", iptables, err, output)
		}
	}
	return ctx.Err()
}

// portmapRemoval turns a listing of the nat table into the commands that remove portmap's shared chains. There are
// none while another runtime's container has a port mapped.
func portmapRemoval(listing string) []string {
	const prefix = "CNI-HOSTPORT-"
	var unlink, flush, remove []string
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		name, declared := strings.CutPrefix(line, "-N ")
		switch {
		case declared && strings.HasPrefix(name, "CNI-DN-"):
			return nil
		case declared && strings.HasPrefix(name, prefix):
			flush, remove = append(flush, "-F "+name), append(remove, "-X "+name)
		case strings.HasPrefix(line, "-A ") && strings.Contains(line, " -j "+prefix):
			unlink = append(unlink, "-D"+strings.TrimPrefix(line, "-A"))
		}
	}
	return slices.Concat(unlink, flush, remove)
}
