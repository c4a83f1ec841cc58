package kinds

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/runtime/ipfamily"
)

// A declared Service has only the ipFamilies and clusterIPs that it asks for. The rest depends on the node's ranges, and
// is filled in as the Service is stored.

// OnlyNamesEndpoints is true of a headless Service without a selector. It needs no range, and so may have any family.
func OnlyNamesEndpoints(spec *v1.ServiceSpec) bool {
	return spec.ClusterIP == v1.ClusterIPNone && len(spec.Selector) == 0
}

func defaultFamilies(spec *v1.ServiceSpec) {
	if OnlyNamesEndpoints(spec) {
		setIfZero(&spec.IPFamilyPolicy, new(v1.IPFamilyPolicyRequireDualStack))
	}
	setIfZero(&spec.IPFamilyPolicy, new(v1.IPFamilyPolicySingleStack))
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
}

func (v *Validator) serviceFamilies(spec *v1.ServiceSpec, path *field.Path) {
	seen := map[string]bool{}
	for i, family := range spec.IPFamilies {
		oneOf(v, path.Child("ipFamilies").Index(i), family, ipfamily.Both...)
		v.unique(path.Child("ipFamilies").Index(i), string(family), seen)
	}
	policy := path.Child("ipFamilyPolicy")
	oneOf(v, policy, *spec.IPFamilyPolicy, v1.IPFamilyPolicySingleStack, v1.IPFamilyPolicyPreferDualStack, v1.IPFamilyPolicyRequireDualStack)
	if v.clusterIPs(spec, path.Child("clusterIPs")) && len(seen) == len(spec.IPFamilies) &&
		*spec.IPFamilyPolicy == v1.IPFamilyPolicySingleStack && max(len(spec.ClusterIPs), len(spec.IPFamilies)) == 2 {
		v.Fail(policy, "must be RequireDualStack or PreferDualStack for two families or cluster IPs")
	}
}

// clusterIPs reports whether they are sound. The first is clusterIP, which has been checked.
func (v *Validator) clusterIPs(spec *v1.ServiceSpec, path *field.Path) bool {
	ips := spec.ClusterIPs
	switch {
	case len(ips) == 0:
		return true
	case ips[0] != spec.ClusterIP:
		v.Fail(path, "must begin with clusterIP")
	case len(ips) > 1 && ips[0] == v1.ClusterIPNone:
		v.Fail(path, "may have nothing beside None")
	case len(ips) > 2 || len(ips) == 2 && familyOfIP(ips[0]) == familyOfIP(ips[1]):
		v.Fail(path, "may have one IPv4 address and one IPv6 address, and no more")
	case len(ips) == 2 && len(isServiceIP(ips[1])) > 0:
		v.matches(path.Index(1), ips[1], isServiceIP)
	default:
		for i := range min(len(ips), len(spec.IPFamilies)) {
			if family := spec.IPFamilies[i]; familyOfIP(ips[i]) == ipfamily.Other(family) {
				v.Fail(path.Index(i), "must be an %s address, as ipFamilies[%d] says", family, i)
				return false
			}
		}
		return true
	}
	return false
}

// familyOfIP is "" for what is no address.
func familyOfIP(text string) v1.IPFamily {
	ip, _ := netip.ParseAddr(text)
	return ipfamily.Of(ip)
}

func isServiceIP(value string) []string {
	switch ip, err := netip.ParseAddr(value); {
	case err != nil || ip.Zone() != "" || ip.Is4In6():
		return []string{"must be an IP address, such as 10.9.8.7 or fd00::7"}
	case !ip.IsGlobalUnicast():
		return []string{"must not be a loopback, link-local, multicast or unspecified address"}
	}
	return nil
}

// prepareFamiliesUpdate lets an edit add or release a Service's second family, and change nothing else of its addresses.
// What the client has sent back of them, or left out, becomes what the Service had asked for.
func prepareFamiliesUpdate(declared, served, edited *v1.ServiceSpec) *field.Error {
	if edited.Type == v1.ServiceTypeExternalName && served.Type != v1.ServiceTypeExternalName {
		dropIfSame(&edited.ClusterIP, served.ClusterIP)
		dropIfSame(&edited.ClusterIPs, served.ClusterIPs)
		dropIfSame(&edited.IPFamilies, served.IPFamilies)
		dropIfSame(&edited.IPFamilyPolicy, served.IPFamilyPolicy)
	}
	if edited.Type == v1.ServiceTypeExternalName || served.Type == v1.ServiceTypeExternalName {
		return nil
	}
	setIfZero(&edited.IPFamilyPolicy, served.IPFamilyPolicy)
	single := edited.IPFamilyPolicy == nil || *edited.IPFamilyPolicy == v1.IPFamilyPolicySingleStack
	if fault := checkFamiliesUpdate(served, edited, single); fault != nil {
		return fault
	}
	keep := len(ipfamily.Both)
	if single {
		keep = 1
	}
	if startsWith(served.ClusterIPs, edited.ClusterIPs, sameIP) {
		edited.ClusterIP, edited.ClusterIPs = declared.ClusterIP, firstOf(declared.ClusterIPs, keep)
	} else if edited.ClusterIP == "" {
		edited.ClusterIP = served.ClusterIP
	}
	if startsWith(served.IPFamilies, edited.IPFamilies, sameFamily) {
		edited.IPFamilies = firstOf(declared.IPFamilies, keep)
	}
	return nil
}

// checkFamiliesUpdate leaves it to validation that a single stack has only one address.
func checkFamiliesUpdate(served, edited *v1.ServiceSpec, single bool) *field.Error {
	const fixed = "may not change once set"
	path, had, has := specPath.Child("clusterIPs"), served.ClusterIPs, edited.ClusterIPs
	changed := func(ip string) bool { return ip != "" && served.ClusterIP != "" && !sameIP(ip, served.ClusterIP) }
	switch family := familyOfIP(served.ClusterIP); {
	case changed(edited.ClusterIP), len(has) > 0 && changed(has[0]):
		return field.Invalid(path.Index(0), []string{edited.ClusterIP}, fixed)
	case family != "" && len(edited.IPFamilies) > 0 && edited.IPFamilies[0] == ipfamily.Other(family):
		return field.Invalid(path.Index(0), served.ClusterIP, "is an "+string(family)+" address, so the first of ipFamilies "+fixed)
	case single:
		return nil
	case len(has) == 1 && len(had) == 2, len(edited.IPFamilies) == 1 && len(served.IPFamilies) == 2:
		return field.Invalid(specPath.Child("ipFamilyPolicy"), edited.IPFamilyPolicy, "must be 'SingleStack' to release the secondary IP family")
	case len(has) == 2 && len(had) == 2 && !sameIP(has[1], had[1]):
		return field.Invalid(path.Index(1), has, fixed)
	}
	return nil
}

// sameIP allows for the many ways to write an IPv6 address.
func sameIP(a, b string) bool {
	x, _ := netip.ParseAddr(a)
	y, _ := netip.ParseAddr(b)
	return a == b || x.IsValid() && x == y
}

func sameFamily(a, b v1.IPFamily) bool { return a == b }

func startsWith[T any](all, start []T, same func(a, b T) bool) bool {
	return slices.EqualFunc(firstOf(all, len(start)), start, same)
}

// firstOf copies at most n values.
func firstOf[T any](all []T, n int) []T { return slices.Clone(all[:min(n, len(all))]) }
