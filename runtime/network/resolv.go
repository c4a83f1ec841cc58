package network

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// hostResolvConfs are the host's settings, then the files in which local resolvers list the servers behind them.
var hostResolvConfs = []string{
	"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf",
}

func resolvSources(hostPath string) []string {
	if hostPath != "" {
		return []string{hostPath}
	}
	return hostResolvConfs
}

const dnsPort = 53

const (
	// What resolvers read, and so what the kubelet keeps.
	maxNameservers = 3
	maxSearches    = 32
	maxSearchChars = 2048
)

// ClusterDNS is the name service of a pod's cluster. Without Servers there is none.
type ClusterDNS struct {
	Servers []string
	Domain  string
}

// serves is false for a pod that has no address in the IP version of any server, as a user's CNI may have it.
func (c ClusterDNS) serves(spec *v1.PodSpec, ips []netip.Addr) bool {
	if spec.HostNetwork {
		return len(c.Servers) > 0 && spec.DNSPolicy == v1.DNSClusterFirstWithHostNet
	}
	return (spec.DNSPolicy == v1.DNSClusterFirst || spec.DNSPolicy == v1.DNSClusterFirstWithHostNet) &&
		slices.ContainsFunc(c.Servers, func(server string) bool { return reachable(server, ips) })
}

// before keeps of the host's settings only its search domains, after the cluster's.
func (c ClusterDNS) before(host resolver, namespace string) resolver {
	domain := cmp.Or(c.Domain, defaultDomain)
	searches := []string{namespace + ".svc." + domain, "svc." + domain, domain}
	return resolver{nameservers: slices.Clone(c.Servers), searches: appendNew(searches, host.searches...), options: []string{"ndots:5"}}
}

// ResolvConf is a pod's /etc/resolv.conf: the file at hostPath, or else the host's, with the pod's dnsConfig on top.
// Without a cluster DNS, as on a kubelet without one, every dnsPolicy but None is Default. ips are the pod's, if known.
func ResolvConf(pod *v1.Pod, ips []netip.Addr, hostPath string, cluster ClusterDNS) ([]byte, error) {
	var r resolver
	var err error
	switch {
	case pod.Spec.DNSPolicy == v1.DNSNone:
	case pod.Spec.HostNetwork:
		r, err = readResolver(resolvSources(hostPath)[0])
	default:
		r, err = reachableResolver(ips, resolvSources(hostPath)...)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the host's DNS settings: %w", err)
	}
	if cluster.serves(&pod.Spec, ips) {
		r = cluster.before(r, pod.Namespace)
	}
	if config := pod.Spec.DNSConfig; config != nil {
		r.merge(config)
	}
	return r.format(), nil
}

// HostResolvers are those that the host's own programs ask, by the file at hostPath or else the host's: the first three that
// it lists, or with none the host itself.
func HostResolvers(hostPath string) (resolvers []netip.AddrPort, err error) {
	r, err := readResolver(resolvSources(hostPath)[0])
	if err != nil {
		return nil, fmt.Errorf("reading the host's DNS settings: %w", err)
	}
	for _, server := range r.nameservers {
		if address, err := netip.ParseAddr(server); err == nil && len(resolvers) < maxNameservers {
			resolvers = append(resolvers, netip.AddrPortFrom(address.Unmap(), dnsPort))
		}
	}
	if len(resolvers) == 0 {
		resolvers = append(resolvers, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsPort))
	}
	return resolvers, nil
}

type resolver struct{ nameservers, searches, options []string }

// reachable reports whether a pod with these addresses can ask a server. Its loopback and its IPv6 link are its own. IPv4's
// link-local addresses, which clouds give their resolvers, are reached through the host.
func reachable(server string, ips []netip.Addr) bool {
	ip, err := netip.ParseAddr(server)
	if ip = ip.Unmap(); err != nil || !ip.IsGlobalUnicast() && (ip.Is6() || !ip.IsLinkLocalUnicast()) {
		return false
	}
	return len(ips) == 0 || slices.ContainsFunc(ips, func(own netip.Addr) bool { return own.Is4() == ip.Is4() })
}

// reachableResolver is the first of these files to name a server that a pod can reach, without the other servers. If none
// does, it is what remains of the first.
func reachableResolver(ips []netip.Addr, paths ...string) (resolver, error) {
	var first resolver
	for i, path := range paths {
		r, err := readResolver(path)
		r.nameservers = slices.DeleteFunc(r.nameservers, func(server string) bool { return !reachable(server, ips) })
		if err != nil || len(r.nameservers) > 0 {
			return r, err
		}
		if i == 0 {
			first = r
		}
	}
	return first, nil
}

// readResolver parses a resolv.conf. A host whose network is not up yet may have none.
func readResolver(path string) (resolver, error) {
	var r resolver
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch values := fields[1:]; fields[0] {
		case "nameserver":
			r.nameservers = appendNew(r.nameservers, values[0])
		case "search", "domain": // the last such line wins
			r.searches = nil
			for _, domain := range values {
				if domain != "." {
					r.searches = appendNew(r.searches, strings.TrimSuffix(domain, "."))
				}
			}
		case "options":
			for _, option := range values {
				r.setOption(option)
			}
		}
	}
	return r, nil
}

func (r *resolver) merge(config *v1.PodDNSConfig) {
	r.nameservers = appendNew(r.nameservers, config.Nameservers...)
	r.searches = appendNew(r.searches, config.Searches...)
	for _, option := range config.Options {
		text := option.Name
		if option.Value != nil && *option.Value != "" {
			text += ":" + *option.Value
		}
		// Kubernetes does not validate options, and a line break must not start a directive.
		r.setOption(strings.Join(strings.Fields(text), " "))
	}
}

// setOption adds "name" or "name:value", in place of an earlier option of that name.
func (r *resolver) setOption(option string) {
	name, _, _ := strings.Cut(option, ":")
	r.options = append(slices.DeleteFunc(r.options, func(earlier string) bool {
		return earlier == name || strings.HasPrefix(earlier, name+":")
	}), option)
}

func (r *resolver) format() []byte {
	var text []byte
	searches := r.searches[:min(len(r.searches), maxSearches)]
	for len(strings.Join(searches, " ")) > maxSearchChars {
		searches = searches[:len(searches)-1]
	}
	if len(searches) > 0 {
		text = fmt.Appendf(text, "search %s\n", strings.Join(searches, " "))
	}
	for _, server := range r.nameservers[:min(len(r.nameservers), maxNameservers)] {
		text = fmt.Appendf(text, "nameserver %s\n", server)
	}
	if len(r.options) > 0 {
		text = fmt.Appendf(text, "options %s\n", strings.Join(r.options, " "))
	}
	return text
}

func appendNew(list []string, values ...string) []string {
	for _, value := range values {
		if !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}
