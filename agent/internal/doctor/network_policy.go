package doctor

import (
	"context"
	"errors"
	"os"
	"os/exec"
)

// checkNetworkPolicy warns whether or not a policy exists, since any chart may bring one.
func checkNetworkPolicy(c Config, bridgeNetfilterErr error) finding {
	const subject, held = "network-policy", ", so the pods that a NetworkPolicy selects will not start"
	switch {
	case c.CNIEnforcesPolicy:
		return finding{healthy, subject, "left to your CNI", ""}
	case c.CNIConfDir != "":
		return finding{warning, subject, "not enforced on your own CNI" + held, "if that CNI enforces policies, set --cni-enforces-policy"}
	case bridgeNetfilterErr != nil:
		return finding{warning, subject, bridgeNetfilterErr.Error() + held, "install kmod and the kernel's modules, or use a kernel with CONFIG_BRIDGE_NETFILTER"}
	}
	return finding{healthy, subject, "the built-in bridge can be filtered", ""}
}

// findBridgeNetfilter fails unless the module is loaded, or the agent can load it.
func findBridgeNetfilter(ctx context.Context) error {
	if _, err := os.Stat("/proc/sys/net/bridge"); err == nil || exec.CommandContext(ctx, findProgram("modprobe"), "-n", "br_netfilter").Run() == nil {
		return nil
	}
	return errors.New("the kernel module br_netfilter cannot be loaded")
}
