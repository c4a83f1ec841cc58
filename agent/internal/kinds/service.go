package kinds

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Service"),
		Plural:           "services", ShortNames: []string{"svc"}, Categories: inAll,
		Namespaced: true, History: shortHistory, CreatedByUpdate: true, ValidName: apivalidation.NameIsDNS1035Label,
		PrepareUpdate: prepareServiceUpdate,
	}, rules[*v1.Service]{
		support: supportTable{
			"ServiceSpec": {
				honoured(`type externalName selector ports clusterIP clusterIPs ipFamilies ipFamilyPolicy externalIPs publishNotReadyAddresses sessionAffinity
			sessionAffinityConfig allocateLoadBalancerNodePorts internalTrafficPolicy externalTrafficPolicy loadBalancerIP loadBalancerSourceRanges`),
				warned("loadBalancerClass healthCheckNodePort", "the node is its own load balancer"),
				warned("trafficDistribution", oneNode),
			},
			"ServicePort":           {honoured("name port protocol targetPort nodePort appProtocol")},
			"SessionAffinityConfig": {honoured("clientIP")},
			"ClientIPConfig":        {honoured("timeoutSeconds")},
		},
		validate:       (*Validator).service,
		validateUpdate: (*Validator).serviceUpdate,
		listing:        serviceListing(),
	})
}

const firstNodePort, lastNodePort = 30000, 32767

func hasNodePorts(spec *v1.ServiceSpec) bool {
	return spec.Type == v1.ServiceTypeNodePort || spec.Type == v1.ServiceTypeLoadBalancer
}

// isExternal says whether a Service takes traffic from outside the node.
func isExternal(spec *v1.ServiceSpec) bool {
	return hasNodePorts(spec) || len(spec.ExternalIPs) > 0 && spec.Type != v1.ServiceTypeExternalName
}

func defaultService(spec *v1.ServiceSpec) {
	setIfZero(&spec.Type, v1.ServiceTypeClusterIP)
	setIfZero(&spec.SessionAffinity, v1.ServiceAffinityNone)
	if spec.Type == v1.ServiceTypeExternalName {
		spec.InternalTrafficPolicy = nil // as in a cluster, so that a Service can change to this type
	} else {
		setIfZero(&spec.InternalTrafficPolicy, new(v1.ServiceInternalTrafficPolicyCluster))
		defaultFamilies(spec)
	}
	if spec.SessionAffinity == v1.ServiceAffinityClientIP {
		setIfZero(&spec.SessionAffinityConfig, &v1.SessionAffinityConfig{})
		setIfZero(&spec.SessionAffinityConfig.ClientIP, &v1.ClientIPConfig{})
		setIfZero(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, new(v1.DefaultClientIPServiceAffinitySeconds))
	} else {
		spec.SessionAffinityConfig = nil
	}
	if isExternal(spec) {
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

func (v *Validator) service(service *v1.Service) {
	const maxAffinitySeconds = 24 * 60 * 60
	spec, path := &service.Spec, field.NewPath("spec")
	defaultService(spec)
	oneOf(v, path.Child("type"), spec.Type, v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeLoadBalancer, v1.ServiceTypeExternalName)
	v.Add(metavalidation.ValidateLabels(spec.Selector, path.Child("selector")))
	oneOf(v, path.Child("sessionAffinity"), spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP)
	if config := spec.SessionAffinityConfig; config != nil {
		within(v, path.Child("sessionAffinityConfig", "clientIP", "timeoutSeconds"), config.ClientIP.TimeoutSeconds, 1, maxAffinitySeconds)
	}
	if policy := spec.InternalTrafficPolicy; policy != nil {
		oneOf(v, path.Child("internalTrafficPolicy"), *policy, v1.ServiceInternalTrafficPolicyCluster, v1.ServiceInternalTrafficPolicyLocal)
	}
	if path := path.Child("externalTrafficPolicy"); isExternal(spec) {
		oneOf(v, path, spec.ExternalTrafficPolicy, v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal)
	} else if spec.ExternalTrafficPolicy != "" {
		v.Fail(path, "needs externalIPs, or the type NodePort or LoadBalancer")
	}
	if spec.AllocateLoadBalancerNodePorts != nil && spec.Type != v1.ServiceTypeLoadBalancer {
		v.Fail(path.Child("allocateLoadBalancerNodePorts"), "needs the type LoadBalancer")
	}
	if v.externalName(spec, path); spec.Type != v1.ServiceTypeExternalName {
		v.serviceAddresses(spec, path)
	}
	v.servicePorts(spec, path.Child("ports"))
	v.loadBalancer(service)
}

func (v *Validator) serviceAddresses(spec *v1.ServiceSpec, path *field.Path) {
	if spec.ClusterIP != v1.ClusterIPNone {
		v.optional(path.Child("clusterIP"), spec.ClusterIP, isServiceIP)
	} else if hasNodePorts(spec) {
		v.Fail(path.Child("clusterIP"), "cannot be None for the type %s", spec.Type)
	}
	for i, ip := range spec.ExternalIPs {
		v.matches(path.Child("externalIPs").Index(i), ip, isServiceIP)
	}
	v.serviceFamilies(spec, path)
}

func (v *Validator) servicePorts(spec *v1.ServiceSpec, path *field.Path) {
	v.require(path, len(spec.Ports) > 0 || spec.ClusterIP == v1.ClusterIPNone || spec.Type == v1.ServiceTypeExternalName)
	names, ports, nodePorts := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, port := range spec.Ports {
		path := path.Index(i)
		if len(spec.Ports) > 1 || port.Name != "" {
			v.matches(path.Child("name"), port.Name, validation.IsDNS1123Label)
			v.unique(path.Child("name"), port.Name, names)
		}
		oneOf(v, path.Child("protocol"), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP)
		if v.require(path.Child("port"), port.Port != 0) {
			within(v, path.Child("port"), &port.Port, 1, math.MaxUint16)
			v.unique(path.Child("port"), fmt.Sprintf("%d/%s", port.Port, port.Protocol), ports)
			v.portOrName(port.TargetPort, path.Child("targetPort"))
		}
		if port.AppProtocol != nil {
			v.matches(path.Child("appProtocol"), *port.AppProtocol, validation.IsQualifiedName)
		}
		switch path := path.Child("nodePort"); {
		case port.NodePort == 0:
		case spec.Type == v1.ServiceTypeExternalName:
			v.Warn(path, "has no effect for the type ExternalName")
		case !hasNodePorts(spec):
			v.Fail(path, "needs the type NodePort or LoadBalancer")
		default:
			within(v, path, &port.NodePort, firstNodePort, lastNodePort)
			v.unique(path, fmt.Sprintf("%d/%s", port.NodePort, port.Protocol), nodePorts)
		}
	}
}

func (v *Validator) serviceUpdate(old, updated *v1.Service) {
	if old.Spec.ClusterIP != "" && updated.Spec.ClusterIP != "" && !sameIP(old.Spec.ClusterIP, updated.Spec.ClusterIP) { // left out, it means the address that the Service has
		immutable(v, specPath.Child("clusterIP"), old.Spec.ClusterIP, updated.Spec.ClusterIP)
	}
	if old.Spec.Type == v1.ServiceTypeLoadBalancer && updated.Spec.Type == v1.ServiceTypeLoadBalancer {
		immutable(v, specPath.Child("loadBalancerClass"), old.Spec.LoadBalancerClass, updated.Spec.LoadBalancerClass)
	}
}

func serviceListing() listing[*v1.Service] {
	type service = *v1.Service
	serviceType := func(s service) string { return string(s.Spec.Type) }
	return listing[service]{
		fields: map[string]func(service) string{
			"spec.clusterIP": func(s service) string { return s.Spec.ClusterIP },
			"spec.type":      serviceType,
		},
		columns: []column[service]{
			nameColumn[service](),
			{"Type", always, serviceType},
			{"Cluster-IP", always, func(s service) string { return cmp.Or(s.Spec.ClusterIP, none) }},
			{"External-IP", always, externalAddresses},
			{"Port(s)", always, servicePorts},
			ageColumn[service](),
			{"Selector", wide, func(s service) string { return labels.FormatLabels(s.Spec.Selector) }},
		},
	}
}

func externalAddresses(s *v1.Service) string {
	var addresses []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	missing := none
	if s.Spec.Type == v1.ServiceTypeLoadBalancer {
		missing = "<pending>"
	}
	return cmp.Or(s.Spec.ExternalName, strings.Join(append(addresses, s.Spec.ExternalIPs...), ","), missing)
}

func servicePorts(s *v1.Service) string {
	var ports []string
	for _, p := range s.Spec.Ports {
		if p.NodePort == 0 {
			ports = append(ports, fmt.Sprintf("%d/%s", p.Port, p.Protocol))
		} else {
			ports = append(ports, fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol))
		}
	}
	return cmp.Or(strings.Join(ports, ","), none)
}
