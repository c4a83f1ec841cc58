package service

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

type names []name

// name is one address of a Service, or of one of its pods, such as "web" or "web-0.web".
type name struct {
	address          netip.Addr
	label, namespace string
	pod              types.UID // whose address it is, if a selector has found it
}

func (all names) leadTo(pod types.UID) bool {
	return slices.ContainsFunc(all, func(n name) bool { return n.pod == pod })
}

// namesOf lists last the names that come and go with pods, so that the others keep their place in a file that is being read.
func namesOf(views []view) (all names) {
	for _, v := range views {
		if v.ClusterIPs.Primary().IsValid() {
			all = append(all, name{v.ClusterIPs.Primary(), v.Name, v.Namespace, ""})
		}
	}
	for _, v := range views {
		for _, e := range v.endpoints {
			if e.ready && v.headless() {
				all = append(all, name{e.address, v.Name, v.Namespace, e.pod.UID})
			}
			if hostname := v.hostnameOf(e.pod); e.ready && hostname != "" {
				all = append(all, name{e.address, hostname + "." + v.Name, v.Namespace, e.pod.UID})
			}
		}
		for _, slice := range v.written {
			for address, hostname := range readyAddresses(slice) {
				if v.headless() {
					all = append(all, name{address, v.Name, v.Namespace, ""})
				}
				if hostname != "" {
					all = append(all, name{address, hostname + "." + v.Name, v.Namespace, ""})
				}
			}
		}
	}
	return all
}

// spellings are the ways that a cluster's search domains would complete a name, in the order in which they are tried.
// The first holds only in the name's own namespace, and is otherwise empty.
func (n name) spellings(from, domain string) [4]string {
	qualified := n.label + "." + n.namespace
	spellings := [4]string{"", qualified, qualified + ".svc", qualified + ".svc." + domain}
	if n.namespace == from {
		spellings[0] = n.label
	}
	return spellings
}

// hostsFile spells the names as seen from one namespace. A spelling that fits two, as "a.b" does pod a of Service b and
// Service a of namespace b, goes to the one that the search would find first.
func (all names) hostsFile(namespace, domain string) []byte {
	firstFound := map[string]int{}
	for _, n := range all {
		for step, spelling := range n.spellings(namespace, domain) {
			if earliest, known := firstFound[spelling]; !known || step < earliest {
				firstFound[spelling] = step
			}
		}
	}
	lines := []byte("\n# Services. minilet rewrites this file when they change.\n")
	for _, n := range all {
		var own []string
		for step, spelling := range n.spellings(namespace, domain) {
			if spelling != "" && firstFound[spelling] == step {
				own = append(own, spelling)
			}
		}
		slices.Reverse(own) // the first on a line is the canonical name
		lines = fmt.Appendf(lines, "%s\t%s\n", n.address, strings.Join(own, " "))
	}
	return lines
}

// hostsFiles writes the names out once for each namespace, and not once for each pod.
type hostsFiles struct {
	names names

	mu          sync.Mutex
	byNamespace map[string][]byte
}

func (h *hostsFiles) of(namespace, domain string) []byte {
	if len(h.names) == 0 {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byNamespace[namespace] == nil {
		h.byNamespace[namespace] = h.names.hostsFile(namespace, domain)
	}
	return h.byNamespace[namespace]
}

func usesClusterNames(pod *v1.Pod) bool {
	return pod.Spec.DNSPolicy == v1.DNSClusterFirstWithHostNet || pod.Spec.DNSPolicy == v1.DNSClusterFirst && !pod.Spec.HostNetwork
}
