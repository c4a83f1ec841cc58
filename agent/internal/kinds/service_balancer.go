package kinds

import (
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// LoadBalancerIP is the address that a LoadBalancer asks for, if it is one that a machine can have.
func LoadBalancerIP(spec *v1.ServiceSpec) (netip.Addr, bool) {
	if spec.Type != v1.ServiceTypeLoadBalancer || spec.LoadBalancerIP == "" {
		return netip.Addr{}, false
	}
	address, err := netip.ParseAddr(spec.LoadBalancerIP)
	return address, err == nil && address.IsGlobalUnicast() && address.Zone() == "" && !address.Is4In6()
}

// SourceRanges are a Service's loadBalancerSourceRanges, or else those in the annotation that came before that field.
func SourceRanges(service *v1.Service) (ranges []string) {
	texts := service.Spec.LoadBalancerSourceRanges
	if annotation := strings.TrimSpace(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey]); len(texts) == 0 && annotation != "" {
		texts = strings.Split(annotation, ",")
	}
	for _, text := range texts {
		ranges = append(ranges, strings.TrimSpace(text))
	}
	return ranges
}

func (v *Validator) loadBalancer(service *v1.Service) {
	spec := &service.Spec
	// Kubernetes takes any text here, and leaves it to the load balancer.
	switch _, ok := LoadBalancerIP(spec); {
	case ok || spec.LoadBalancerIP == "":
	case spec.Type != v1.ServiceTypeLoadBalancer:
		v.Warn(specPath.Child("loadBalancerIP"), "has no effect without the type LoadBalancer")
	default:
		v.Warn(specPath.Child("loadBalancerIP"), "stays pending: must be an address on one of the host's subnets, such as 192.168.1.50")
	}

	path, inSpec := specPath.Child("loadBalancerSourceRanges"), len(spec.LoadBalancerSourceRanges) > 0
	if !inSpec {
		path = field.NewPath("metadata", "annotations").Key(v1.AnnotationLoadBalancerSourceRangesKey)
	}
	ranges := SourceRanges(service)
	if len(ranges) > 0 && spec.Type != v1.ServiceTypeLoadBalancer {
		v.forbid(path, "needs the type LoadBalancer")
	}
	for i, text := range ranges {
		at := path
		if inSpec {
			at = path.Index(i)
		}
		v.matches(at, text, isSourceRange)
	}
}

func isSourceRange(value string) []string {
	if prefix, err := netip.ParsePrefix(value); err != nil || prefix.Addr().Is4In6() {
		return []string{"must be a range of addresses, such as 192.168.1.0/24 or 2001:db8::/64"}
	}
	return nil
}
