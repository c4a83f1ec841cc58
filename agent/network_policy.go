package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/netpolicy"
	"github.com/minilet/minilet/runtime/network"
)

func (c Config) networkPolicySettings() netpolicy.Settings {
	return netpolicy.Settings{OwnCNI: c.CNIConfDir != "", CNIEnforces: c.CNIEnforcesPolicy}
}

func (p *parts) openNetworkPolicies(context.Context) error {
	p.networkPolicies = netpolicy.New(netpolicy.Config{
		Settings:   p.config.networkPolicySettings(),
		BridgePort: p.sandboxes.BridgePort, PodRanges: p.podNetwork.Ranges,
		CheckFiltered: network.CheckFiltered, NodeIPs: p.node.IPs, Store: p.store, Log: p.log,
	})
	return nil
}

// followNetworkPolicies begins with the workers, and so when the directory has been read.
func (p *parts) followNetworkPolicies() {
	p.after(p.pods.Started(), p.networkPolicies.Run)
	p.loops = append(p.loops, p.networkPolicies.Responsive)
}
