package doctor

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/minilet/minilet/agent/internal/cidrs"
)

// checkResolvers shows where the pods' name server asks for names outside the cluster. It sends no query.
func checkResolvers(c Config, resolvers []netip.AddrPort, err error) finding {
	const subject = "dns"
	if err != nil {
		return finding{warning, subject, err.Error(), "set --resolv-conf to a file that lists resolvers"}
	}
	var addresses []string
	outside := false
	for _, resolver := range resolvers {
		addresses = append(addresses, resolver.Addr().String())
		outside = outside || !slices.ContainsFunc(c.Ranges, func(r cidrs.NamedRange) bool { return r.CIDR.Contains(resolver.Addr()) })
	}
	listed := strings.Join(addresses, ", ")
	if !outside {
		return finding{warning, subject, "every resolver is a pod or a Service, so no image can be pulled while that is down: " + listed,
			"add a nameserver outside this host to resolv.conf"}
	}
	return finding{healthy, subject, "other names than the cluster's go to " + listed, ""}
}
