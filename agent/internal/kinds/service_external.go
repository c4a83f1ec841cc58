package kinds

import (
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// externalName checks that a Service which is an alias in DNS asks for nothing else.
func (v *Validator) externalName(spec *v1.ServiceSpec, path *field.Path) {
	if spec.Type != v1.ServiceTypeExternalName {
		if spec.ExternalName != "" {
			v.Warn(path.Child("externalName"), "has no effect without the type ExternalName")
		}
		return
	}
	forbid := func(name string, isSet bool) {
		if isSet {
			v.failAs(field.ErrorTypeForbidden, path.Child(name), "may not be set for the type ExternalName, which has no address")
		}
	}
	forbid("clusterIPs", spec.ClusterIP != "" || len(spec.ClusterIPs) > 0)
	forbid("ipFamilies", len(spec.IPFamilies) > 0)
	forbid("ipFamilyPolicy", spec.IPFamilyPolicy != nil)
	name := strings.TrimSuffix(spec.ExternalName, ".")
	if v.require(path.Child("externalName"), name != "") {
		v.matches(path.Child("externalName"), name, validation.IsDNS1123Subdomain)
	}
	if _, err := netip.ParseAddr(name); err == nil {
		v.Warn(path.Child("externalName"), "is looked up as a name, and will not be found; for an address, use a Service with no selector and an EndpointSlice")
	}
	if len(spec.ExternalIPs) > 0 {
		v.Warn(path.Child("externalIPs"), "has no effect for the type ExternalName")
	}
	if len(spec.Selector) > 0 {
		v.Warn(path.Child("selector"), "has no effect for the type ExternalName")
	}
}
