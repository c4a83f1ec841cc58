package manifest

import (
	"fmt"
	"math"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const firstNodePort, lastNodePort = 30000, 32767

func hasNodePorts(spec *v1.ServiceSpec) bool {
	return spec.Type == v1.ServiceTypeNodePort || spec.Type == v1.ServiceTypeLoadBalancer
}

func defaultService(spec *v1.ServiceSpec) {
	setIfZero(&spec.Type, v1.ServiceTypeClusterIP)
	setIfZero(&spec.SessionAffinity, v1.ServiceAffinityNone)
	setIfZero(&spec.InternalTrafficPolicy, new(v1.ServiceInternalTrafficPolicyCluster))
	setIfZero(&spec.IPFamilyPolicy, new(v1.IPFamilyPolicySingleStack))
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol}
	}
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP {
		setIfZero(&spec.SessionAffinityConfig, &v1.SessionAffinityConfig{})
		setIfZero(&spec.SessionAffinityConfig.ClientIP, &v1.ClientIPConfig{})
		setIfZero(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, new(v1.DefaultClientIPServiceAffinitySeconds))
	} else {
		spec.SessionAffinityConfig = nil
	}
	if hasNodePorts(spec) || len(spec.ExternalIPs) > 0 {
		setIfZero(&spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster)
	}
	if spec.Type == v1.ServiceTypeLoadBalancer {
		setIfZero(&spec.AllocateLoadBalancerNodePorts, new(true))
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		setIfZero(&port.Protocol, v1.ProtocolTCP)
		if port.TargetPort.IntVal == 0 && port.TargetPort.StrVal == "" {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
}

func (v *validator) service(service *v1.Service) {
	const maxAffinitySeconds = 24 * 60 * 60
	spec, path := &service.Spec, field.NewPath("spec")
	if spec.Type == v1.ServiceTypeExternalName { // refused already
		return
	}
	defaultService(spec)
	oneOf(v.findings, path.Child("type"), spec.Type, v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeLoadBalancer)
	v.adopt(metavalidation.ValidateLabels(spec.Selector, path.Child("selector")))
	if len(spec.Selector) == 0 && spec.ClusterIP != v1.ClusterIPNone {
		v.warn(path.Child("selector"), "is missing, so no pod will answer for this Service")
	}
	oneOf(v.findings, path.Child("sessionAffinity"), spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP)
	if config := spec.SessionAffinityConfig; config != nil {
		within(v.findings, path.Child("sessionAffinityConfig", "clientIP", "timeoutSeconds"), config.ClientIP.TimeoutSeconds, 1, maxAffinitySeconds)
	}
	oneOf(v.findings, path.Child("internalTrafficPolicy"), *spec.InternalTrafficPolicy,
		v1.ServiceInternalTrafficPolicyCluster, v1.ServiceInternalTrafficPolicyLocal)
	if path := path.Child("externalTrafficPolicy"); hasNodePorts(spec) || len(spec.ExternalIPs) > 0 {
		oneOf(v.findings, path, spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal)
	} else if spec.ExternalTrafficPolicy != "" {
		v.fail(path, "needs externalIPs, or the type NodePort or LoadBalancer")
	}
	if spec.AllocateLoadBalancerNodePorts != nil && spec.Type != v1.ServiceTypeLoadBalancer {
		v.fail(path.Child("allocateLoadBalancerNodePorts"), "needs the type LoadBalancer")
	}
	v.serviceAddresses(spec, path)
	v.servicePorts(spec, path.Child("ports"))
}

func (v *validator) serviceAddresses(spec *v1.ServiceSpec, path *field.Path) {
	if spec.ClusterIP != v1.ClusterIPNone {
		v.optional(path.Child("clusterIP"), spec.ClusterIP, isServiceIP)
	} else if hasNodePorts(spec) {
		v.fail(path.Child("clusterIP"), "cannot be None for the type %s", spec.Type)
	}
	if len(spec.ClusterIPs) > 1 {
		v.fail(path.Child("clusterIPs"), "unsupported: %s", onlyIPv4)
	} else if len(spec.ClusterIPs) == 1 && spec.ClusterIPs[0] != spec.ClusterIP {
		v.fail(path.Child("clusterIPs"), "must begin with clusterIP")
	}
	for i, ip := range spec.ExternalIPs {
		v.conform(path.Child("externalIPs").Index(i), ip, isServiceIP)
	}
	for i, family := range spec.IPFamilies {
		if path := path.Child("ipFamilies").Index(i); family == v1.IPv6Protocol {
			v.fail(path, "unsupported: %s", onlyIPv4)
		} else {
			oneOf(v.findings, path, family, v1.IPv4Protocol)
		}
	}
	oneOf(v.findings, path.Child("ipFamilyPolicy"), *spec.IPFamilyPolicy,
		v1.IPFamilyPolicySingleStack, v1.IPFamilyPolicyPreferDualStack, v1.IPFamilyPolicyRequireDualStack)
}

func isServiceIP(value string) []string {
	switch ip, err := netip.ParseAddr(value); {
	case err != nil:
		return []string{"must be an IP address, such as 10.9.8.7"}
	case !ip.Is4():
		return []string{"unsupported: " + onlyIPv4}
	case !ip.IsGlobalUnicast():
		return []string{"must not be a loopback, link-local, multicast or unspecified address"}
	}
	return nil
}

func (v *validator) servicePorts(spec *v1.ServiceSpec, path *field.Path) {
	v.require(path, len(spec.Ports) > 0 || spec.ClusterIP == v1.ClusterIPNone)
	names, ports, nodePorts := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, port := range spec.Ports {
		path := path.Index(i)
		if len(spec.Ports) > 1 || port.Name != "" {
			v.conform(path.Child("name"), port.Name, validation.IsDNS1123Label)
			v.unique(path.Child("name"), port.Name, names)
		}
		oneOf(v.findings, path.Child("protocol"), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP)
		if v.require(path.Child("port"), port.Port != 0) {
			within(v.findings, path.Child("port"), &port.Port, 1, math.MaxUint16)
			v.unique(path.Child("port"), fmt.Sprintf("%d/%s", port.Port, port.Protocol), ports)
			v.portOrName(port.TargetPort, path.Child("targetPort"))
		}
		if port.AppProtocol != nil {
			v.conform(path.Child("appProtocol"), *port.AppProtocol, validation.IsQualifiedName)
		}
		switch path := path.Child("nodePort"); {
		case port.NodePort == 0:
		case !hasNodePorts(spec):
			v.fail(path, "needs the type NodePort or LoadBalancer")
		default:
			within(v.findings, path, &port.NodePort, firstNodePort, lastNodePort)
			v.unique(path, fmt.Sprintf("%d/%s", port.NodePort, port.Protocol), nodePorts)
		}
	}
}
