package cidrs

import (
	"net/netip"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// A Plan is the host's network, and the ranges that an agent starts with on it.
type Plan struct {
	Host             hostnet.Host
	Previous, Ranges Ranges
	podsElsewhere    bool
}

// NewPlan changes nothing. clusterIPs are the addresses that Services hold.
func NewPlan(stateDir string, settings Settings, clusterIPs []netip.Addr) (plan Plan, err error) {
	plan.podsElsewhere = settings.PodsElsewhere
	if plan.Host, err = hostnet.Read(); err != nil {
		return plan, err
	}
	if plan.Previous, err = Load(stateDir, plan.Host, clusterIPs); err != nil {
		return plan, err
	}
	plan.Ranges = Choose(plan.Host, settings, plan.Previous)
	return plan, nil
}

// InUse leaves out the pods' range where they get their addresses elsewhere.
func (p Plan) InUse() []NamedRange {
	if p.podsElsewhere {
		return Ranges{Services: p.Ranges.Services}.Named()
	}
	return p.Ranges.Named()
}
