package kinds

import (
	"math"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// podTemplate defaults and validates a pod, or the template of pods at a path in another kind.
func (v *Validator) podTemplate(template *v1.PodTemplateSpec, root *field.Path) {
	spec, path := &template.Spec, root.Child("spec")
	defaultPodSpec(spec)
	v.securityAnnotations(template, root.Child("metadata", "annotations"))

	v.require(path.Child("containers"), len(spec.Containers) > 0)
	oneOf(v, path.Child("restartPolicy"), spec.RestartPolicy,
		v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	within(v, path.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	if spec.OS != nil {
		oneOf(v, path.Child("os", "name"), spec.OS.Name, v1.Linux, v1.Windows)
	}
	v.optional(path.Child("serviceAccountName"), spec.ServiceAccountName, validation.IsDNS1123Subdomain)
	for i, gate := range spec.ReadinessGates {
		v.matches(path.Child("readinessGates").Index(i).Child("conditionType"), string(gate.ConditionType), validation.IsQualifiedName)
	}
	v.Add(metavalidation.ValidateLabels(spec.NodeSelector, path.Child("nodeSelector")))

	v.containers(spec, path, v.volumes(spec, path.Child("volumes")))
	v.hostPorts(spec, path)
	v.hostname(spec, path)
	v.dns(spec, path)
	v.scheduling(spec, path)
	v.podResources(spec, path)
	v.podSecurityContext(spec, path)
}

func (v *Validator) hostname(spec *v1.PodSpec, path *field.Path) {
	const maxHostname = 64 // the kernel's
	v.optional(path.Child("hostname"), spec.Hostname, validation.IsDNS1123Label)
	v.optional(path.Child("subdomain"), spec.Subdomain, validation.IsDNS1123Label)
	if name := spec.HostnameOverride; name != nil {
		path := path.Child("hostnameOverride")
		v.matches(path, *name, validation.IsDNS1123Subdomain)
		if len(*name) > maxHostname {
			v.Fail(path, "may have at most %d characters", maxHostname)
		}
		if spec.HostNetwork || isTrue(spec.SetHostnameAsFQDN) {
			v.Fail(path, "cannot be combined with hostNetwork or setHostnameAsFQDN")
		}
	}
	for i, alias := range spec.HostAliases {
		path := path.Child("hostAliases").Index(i)
		v.matches(path.Child("ip"), alias.IP, isIP)
		for j, name := range alias.Hostnames {
			v.matches(path.Child("hostnames").Index(j), name, validation.IsDNS1123Subdomain)
		}
	}
}

func (v *Validator) dns(spec *v1.PodSpec, path *field.Path) {
	const maxNameservers, maxSearches, maxSearchBytes = 3, 32, 2048
	oneOf(v, path.Child("dnsPolicy"), spec.DNSPolicy,
		v1.DNSClusterFirst, v1.DNSClusterFirstWithHostNet, v1.DNSDefault, v1.DNSNone)
	config, path := spec.DNSConfig, path.Child("dnsConfig")
	if spec.DNSPolicy == v1.DNSNone && (config == nil || len(config.Nameservers) == 0) {
		v.failAs(field.ErrorTypeRequired, path.Child("nameservers"), "required when dnsPolicy is None")
	}
	if config == nil {
		return
	}
	v.atMost(path.Child("nameservers"), len(config.Nameservers), maxNameservers)
	for i, server := range config.Nameservers {
		v.matches(path.Child("nameservers").Index(i), server, isIP)
	}
	v.atMost(path.Child("searches"), len(config.Searches), maxSearches)
	if len(strings.Join(config.Searches, " ")) > maxSearchBytes {
		v.Fail(path.Child("searches"), "may have at most %d characters in all", maxSearchBytes)
	}
	for i, domain := range config.Searches {
		if domain != "." {
			v.matches(path.Child("searches").Index(i), strings.TrimSuffix(domain, "."), validation.IsDNS1123SubdomainWithUnderscore)
		}
	}
	for i, option := range config.Options {
		v.require(path.Child("options").Index(i).Child("name"), option.Name != "")
	}
}

// hostPorts refuses a port that is bound twice. Init containers run one at a time, so each has the ports to itself.
func (v *Validator) hostPorts(spec *v1.PodSpec, path *field.Path) {
	type binding struct {
		ip       string
		port     int32
		protocol v1.Protocol
	}
	bound := map[binding]bool{}
	for path, c := range Containers(spec, path) {
		for i, port := range c.Ports {
			path, b := path.Child("ports").Index(i).Child("hostPort"), binding{port.HostIP, port.HostPort, port.Protocol}
			switch {
			case spec.HostNetwork && port.HostPort != port.ContainerPort:
				v.Fail(path, "must equal containerPort when hostNetwork is true")
			case port.HostPort != 0 && bound[b]:
				v.Fail(path, "%d/%s is used twice", port.HostPort, port.Protocol)
			}
			bound[b] = true
		}
		if isInit(spec, c) {
			clear(bound)
		}
	}
}

func isInit(spec *v1.PodSpec, c *v1.Container) bool {
	for i := range spec.InitContainers {
		if c == &spec.InitContainers[i] {
			return true
		}
	}
	return false
}

func isIP(value string) []string {
	if ip, err := netip.ParseAddr(value); err != nil || ip.Zone() != "" {
		return []string{"must be an IP address, such as 10.9.8.7 or 2001:db8::1"}
	}
	return nil
}

func isTrue(value *bool) bool { return value != nil && *value }
