package cluster

import (
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/podenv"
)

var services = resourceOf[v1.Service](v1.SchemeGroupVersion, "services")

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
	links := podenv.Links(service)
	if links == nil {
		return
	}
	if l.byNamespace[service.Namespace] == nil {
		l.byNamespace[service.Namespace] = map[string][]v1.EnvVar{}
	}
	l.byNamespace[service.Namespace][service.Name] = links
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
func (l *serviceList) variables(pod *v1.Pod, last []v1.EnvVar) []v1.EnvVar {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !closed(l.read) {
		return last
	}
	return podenv.ServiceLinks(pod, l.byNamespace[v1.NamespaceDefault][kinds.APIServiceName], l.byNamespace[pod.Namespace])
}
