package podenv

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// ServiceLinks returns the variables that name a pod's Services: the API's, and unless the pod declines them those of its
// namespace. Both are as Links gives them, the latter by name.
func ServiceLinks(pod *v1.Pod, api []v1.EnvVar, inNamespace map[string][]v1.EnvVar) (all []v1.EnvVar) {
	linked := map[string][]v1.EnvVar{kinds.APIServiceName: api}
	if wantsLinks(pod) {
		maps.Copy(linked, inNamespace)
	}
	for _, name := range slices.Sorted(maps.Keys(linked)) {
		all = append(all, linked[name]...)
	}
	return all
}

// LocalServiceLinks is ServiceLinks for the node's own Services.
func LocalServiceLinks(pod *v1.Pod, services store.View[*v1.Service]) []v1.EnvVar {
	var api []v1.EnvVar
	if service, ok := services.Get(v1.NamespaceDefault, kinds.APIServiceName); ok {
		api = Links(service)
	}
	inNamespace := map[string][]v1.EnvVar{}
	if wantsLinks(pod) {
		for _, service := range services.List(pod.Namespace) {
			if links := Links(service); links != nil {
				inNamespace[service.Name] = links
			}
		}
	}
	return ServiceLinks(pod, api, inNamespace)
}

func wantsLinks(pod *v1.Pod) bool {
	return ptr.Deref(pod.Spec.EnableServiceLinks, v1.DefaultEnableServiceLinks)
}

// Links gives Kubernetes' own variables for a Service, and those in the style of Docker's links. One with no address has none.
func Links(service *v1.Service) (variables []v1.EnvVar) {
	set := func(name, value string) {
		variables = append(variables, v1.EnvVar{Name: strings.ToUpper(strings.ReplaceAll(service.Name+"_"+name, "-", "_")), Value: value})
	}
	ip := service.Spec.ClusterIP
	if ip == "" || ip == v1.ClusterIPNone || len(service.Spec.Ports) == 0 {
		return nil
	}
	set("SERVICE_HOST", ip)
	for i, port := range service.Spec.Ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(cmp.Or(port.Protocol, v1.ProtocolTCP)))
		url, link := protocol+"://"+net.JoinHostPort(ip, number), "PORT_"+number+"_"+protocol
		if i == 0 {
			set("SERVICE_PORT", number)
			set("PORT", url)
		}
		if port.Name != "" {
			set("SERVICE_PORT_"+port.Name, number)
		}
		set(link, url)
		set(link+"_PROTO", protocol)
		set(link+"_PORT", number)
		set(link+"_ADDR", ip)
	}
	return variables
}
