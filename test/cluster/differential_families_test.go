//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

const dualServiceRanges = "10.96.0.0/24,fd00:96::/112"

// The comparison of all kinds has one range, and runs serviceFamilies too.
func TestDualStackAPIAnswersAsKubernetesDoes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		theirs := apiPeer{t, startAPIServer(t, "--service-cluster-ip-range="+dualServiceRanges).admin, apiServer}
		(&comparison{t: t, subject: "Service families", theirs: theirs, ours: peerOnSocket(t, n), seen: &sync.Map{}}).serviceFamilies()
	}, node.Flags("--service-cidr="+dualServiceRanges))
}

// serviceFamilies tries each way to ask for families: in a new Service, and as a change of each sort of Service.
func (c *comparison) serviceFamilies() {
	const all = "/api/v1/namespaces/default/services"
	service := func(name, fields string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ports: [{port: 80}], %s}}", name, fields)
	}
	var wishes []string
	for _, policy := range []string{"", "SingleStack", "PreferDualStack", "RequireDualStack"} {
		if policy != "" {
			policy = "ipFamilyPolicy: " + policy + ", "
		}
		for _, families := range []string{"", "ipFamilies: [IPv4]", "ipFamilies: [IPv6]", "ipFamilies: [IPv4, IPv6]", "ipFamilies: [IPv6, IPv4]", "ipFamilies: [IPv4, IPv4]"} {
			wishes = append(wishes, policy+families)
		}
		for _, addresses := range []string{
			"clusterIP: 'fd00:96::7'", "clusterIP: 'fd00:97::7'", "clusterIP: 10.96.0.7, ipFamilies: [IPv6]", "clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7]",
			"clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7, 'fd00:96::7']", "clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7, 'fd00:96::8']",
			"clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7, 10.96.0.8]", "clusterIP: None, clusterIPs: [None, 'fd00:96::7']",
		} {
			wishes = append(wishes, policy+addresses)
		}
	}
	for _, sort := range []string{"", "selector: {app: web}, clusterIP: None, ", "clusterIP: None, "} {
		for _, wish := range wishes {
			c.call("create "+sort+wish, post(all+"?dryRun=All", service("new", sort+wish)))
		}
	}
	for _, fields := range []string{
		"clusterIP: 10.96.0.7", "ipFamilies: [IPv6]", "ipFamilyPolicy: PreferDualStack", "selector: {app: web}, clusterIP: None", "clusterIP: None",
		"ipFamilyPolicy: RequireDualStack, clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7, 'fd00:96::7']",
	} {
		if created, _ := c.call("create "+fields, post(all, service("old", fields))); created.code != http.StatusCreated {
			continue
		}
		for _, wish := range wishes {
			if strings.Contains(wish, "clusterIPs") && !strings.Contains(fields, "10.96.0.7") {
				continue // it would have several faults, of which each server names another first
			}
			c.call(fields+" patch "+wish, apiCall{http.MethodPatch, all + "/old?dryRun=All", mergePatchType, toJSON(parseDocument("{spec: {" + wish + "}}"))})
		}
		c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: all + "/old"})
	}
	c.expect(http.StatusCreated, post(all, service("changing", "")))
	for _, fields := range []string{"ipFamilyPolicy: PreferDualStack", "", "ipFamilyPolicy: SingleStack", "externalIPs: ['2001:db8::7']"} {
		c.expect(http.StatusOK, apiCall{http.MethodPut, all + "/changing", "", toJSON(parseDocument(service("changing", fields)))})
	}
	for _, fields := range []string{
		"externalIPs: null, ipFamilyPolicy: PreferDualStack", "type: ExternalName, externalName: example.test", "type: ClusterIP, externalName: null",
	} {
		c.expect(http.StatusOK, apiCall{http.MethodPatch, all + "/changing", mergePatchType, toJSON(parseDocument("{spec: {" + fields + "}}"))})
	}
}
