package cidrs

import (
	"errors"
	"net/netip"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// Validate names, by its flag, a range that cannot work on any host.
func (s Settings) Validate() error {
	switch cidr := s.Services; {
	case !cidr.IsValid(): // it is chosen
		return nil
	case !cidr.Addr().Is4() || cidr.Bits() < 8 || cidr.Bits() > 30:
		return errors.New("service-cidr: must be an IPv4 range between /8 and /30, such as 10.86.0.0/16")
	case cidr.Overlaps(s.Pods):
		return errors.New("service-cidr: must not overlap pod-cidr")
	default:
		return nil
	}
}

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
		return p.Ranges.Named()[1:]
	}
	return p.Ranges.Named()
}
