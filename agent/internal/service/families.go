package service

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/runtime/ipfamily"
)

var specPath = field.NewPath("spec")

func policyOf(s *v1.Service) v1.IPFamilyPolicy {
	return ptr.Deref(s.Spec.IPFamilyPolicy, v1.IPFamilyPolicySingleStack)
}

// namedIPs are the cluster IPs that a Service asks for.
func namedIPs(s *v1.Service) (named ipfamily.Addrs) {
	texts := s.Spec.ClusterIPs
	if len(texts) == 0 && s.Spec.ClusterIP != "" {
		texts = []string{s.Spec.ClusterIP}
	}
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			named = append(named, address)
		}
	}
	return named
}

// chooseFamilies gives a Service the families that it names, or else the one that it has, or else the node's first; and
// then the other, if its policy asks for that. Those that the node has no range for are left out, with a fault.
func chooseFamilies(s *v1.Service, held allocation, cidrs ipfamily.Prefixes) (families []v1.IPFamily, faults []fault) {
	if s.Spec.Type == v1.ServiceTypeExternalName {
		return nil, nil
	}
	possible := func(family v1.IPFamily) bool { return cidrs.Has(family) || kinds.OnlyNamesEndpoints(&s.Spec) }
	families = slices.Clone(s.Spec.IPFamilies)
	if named := namedIPs(s).Families(); len(named) > len(families) {
		families = named
	}
	if len(families) == 0 {
		wishes := slices.Concat(held.Families, cidrs.Families(), ipfamily.Both)
		families = []v1.IPFamily{wishes[max(0, slices.IndexFunc(wishes, possible))]}
	}
	// As in Kubernetes, a range that is added to the node changes no Service that has done without it.
	settled := slices.Equal(held.Families, families) && (held.Policy == policyOf(s) || held.Policy == "")
	switch other, policy := ipfamily.Other(families[0]), policyOf(s); {
	case len(families) > 1:
	case policy == v1.IPFamilyPolicyRequireDualStack, policy == v1.IPFamilyPolicyPreferDualStack && possible(other) && !settled:
		families = append(families, other)
	}
	for i, family := range families {
		if !possible(family) {
			message := fmt.Sprintf("The node has no %s range for Services. Add one to --pod-cidr and --service-cidr.", family)
			faults = append(faults, fault{nameOf(s), message, notConfigured(s, i, family)})
		}
	}
	return slices.DeleteFunc(families, func(family v1.IPFamily) bool { return !possible(family) }), faults
}

// notConfigured blames the field that has asked for a Service's i-th family.
func notConfigured(s *v1.Service, i int, family v1.IPFamily) *field.Error {
	detail := fmt.Sprintf("%s is not configured on this cluster: see --service-cidr", family)
	switch {
	case i >= len(s.Spec.IPFamilies) && i < len(namedIPs(s)):
		return field.Invalid(clusterIPsPath.Index(i), s.Spec.ClusterIPs, detail)
	case policyOf(s) == v1.IPFamilyPolicyRequireDualStack:
		return field.Invalid(specPath.Child("ipFamilyPolicy"), policyOf(s), detail)
	default:
		return field.Invalid(specPath.Child("ipFamilies").Index(i), family, detail)
	}
}
