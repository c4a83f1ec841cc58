package service

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const clusterDomain = "cluster.local"

type names []name

// name is one address of a Service, or of one of its pods, such as "web" or "web-0.web".
type name struct {
	address          netip.Addr
	label, namespace string
	pod              types.UID // whose address it is, unless it is a cluster IP
}

func (all names) leadTo(pod types.UID) bool {
	return slices.ContainsFunc(all, func(n name) bool { return n.pod == pod })
}

// namesOf lists last the names that come and go with pods, so that the others keep their place in a file that is being read.
func namesOf(views []view) (all names) {
	for _, v := range views {
		if v.ClusterIP.IsValid() {
			all = append(all, name{v.ClusterIP, v.Name, v.Namespace, ""})
		}
	}
	for _, v := range views {
		for _, e := range v.endpoints {
			if e.ready && v.headless() {
				all = append(all, name{e.address, v.Name, v.Namespace, e.pod.UID})
			}
			if spec := e.pod.Spec; e.ready && spec.Hostname != "" && spec.Subdomain == v.Name {
				all = append(all, name{e.address, spec.Hostname + "." + v.Name, v.Namespace, e.pod.UID})
			}
		}
	}
	return all
}

// hostsFile spells each name in all the ways that a cluster's search domains would complete, seen from one namespace.
func (all names) hostsFile(namespace string) []byte {
	lines := []byte("\n# Services. minilet rewrites this file when they change.\n")
	for _, n := range all {
		lines = fmt.Appendf(lines, "%s\t%[2]s.%[3]s.svc.%[4]s %[2]s.%[3]s.svc %[2]s.%[3]s", n.address, n.label, n.namespace, clusterDomain)
		if n.namespace == namespace {
			lines = append(lines, " "+n.label...)
		}
		lines = append(lines, '\n')
	}
	return lines
}

// hostsFiles writes the names out once for each namespace, and not once for each pod.
type hostsFiles struct {
	names names

	mu          sync.Mutex
	byNamespace map[string][]byte
}

func (h *hostsFiles) of(namespace string) []byte {
	if len(h.names) == 0 {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byNamespace[namespace] == nil {
		h.byNamespace[namespace] = h.names.hostsFile(namespace)
	}
	return h.byNamespace[namespace]
}

func usesClusterNames(pod *v1.Pod) bool {
	return pod.Spec.DNSPolicy == v1.DNSClusterFirstWithHostNet || pod.Spec.DNSPolicy == v1.DNSClusterFirst && !pod.Spec.HostNetwork
}
