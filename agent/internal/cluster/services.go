package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

var services = resourceOf[v1.Service](v1.SchemeGroupVersion, "services")

// apiService, in the default namespace, leads to the API server. Every pod gets its variables.
const apiService = "kubernetes"

// serviceList keeps of the cluster's Services only their variables.
type serviceList struct {
	read chan struct{}

	mu          sync.Mutex
	byNamespace map[string]map[string][]v1.EnvVar
}

func newServiceList() *serviceList { return &serviceList{read: make(chan struct{})} }

func (l *serviceList) follow(ctx context.Context, api *client, tried func(error)) {
	markRead := sync.OnceFunc(func() { close(l.read) })
	services.in(api, "").follow(ctx, "", observer[*v1.Service]{
		listed: func(all []*v1.Service) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.byNamespace = map[string]map[string][]v1.EnvVar{}
			for _, service := range all {
				l.put(service)
			}
			markRead()
		},
		changed: func(service *v1.Service, gone bool) {
			l.mu.Lock()
			defer l.mu.Unlock()
			if delete(l.byNamespace[service.Namespace], service.Name); !gone {
				l.put(service)
			}
		},
		tried: tried,
	})
}

func (l *serviceList) put(service *v1.Service) {
	if ip := service.Spec.ClusterIP; ip == "" || ip == v1.ClusterIPNone || len(service.Spec.Ports) == 0 {
		return
	}
	if l.byNamespace[service.Namespace] == nil {
		l.byNamespace[service.Namespace] = map[string][]v1.EnvVar{}
	}
	l.byNamespace[service.Namespace][service.Name] = variablesOf(service)
}

func (l *serviceList) await(ctx context.Context) error {
	select {
	case <-l.read:
	case <-ctx.Done():
	}
	if !closed(l.read) {
		return errors.New("the cluster's Services have not been read")
	}
	return nil
}

// variables are last until the Services have been read.
func (l *serviceList) variables(pod *v1.Pod, last []v1.EnvVar) (all []v1.EnvVar) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !closed(l.read) {
		return last
	}
	linked := map[string][]v1.EnvVar{apiService: l.byNamespace[metav1.NamespaceDefault][apiService]}
	if ptr.Deref(pod.Spec.EnableServiceLinks, v1.DefaultEnableServiceLinks) {
		maps.Copy(linked, l.byNamespace[pod.Namespace])
	}
	for _, name := range slices.Sorted(maps.Keys(linked)) {
		all = append(all, linked[name]...)
	}
	return all
}

// variablesOf gives Kubernetes' own variables, and those in the style of Docker's links.
func variablesOf(service *v1.Service) (variables []v1.EnvVar) {
	set := func(name, value string) {
		variables = append(variables, v1.EnvVar{Name: strings.ToUpper(strings.ReplaceAll(service.Name+"_"+name, "-", "_")), Value: value})
	}
	ip := service.Spec.ClusterIP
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
