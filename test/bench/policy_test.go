//go:build privileged

package bench

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

const (
	withoutRules = "minilet (with neither)"
	rulesFile    = "rules.yaml"
	// Every policy selects the measured pod and has it as a peer, beside a selector of its own.
	manyPolicy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: app-NUMBER}, spec: {
		podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [app-NUMBER]}]},
		ingress: [{from: [{podSelector: {matchLabels: {app: app-NUMBER}}}, {ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: http}]}],
		egress: [{to: [{podSelector: {}}], ports: [{port: 80}, {port: 443}]}]}}`
	manyService = `{apiVersion: v1, kind: Service, metadata: {name: app-NUMBER}, spec: {selector: {app: app-NUMBER}, ports: [{port: 80}]}}`
)

var startAmongRules = measure{"A pod's start among 100 policies and 500 Services", "ms", []Target{{1.1, withoutRules}}}

func BenchmarkPolicies(b *testing.B) { newSuite(b).podAmongRules(newMinilet(b)) }

// podAmongRules takes turns between a node with the objects and one without, so that a change in the machine's pace touches both alike.
func (s *suite) podAmongRules(x *subject) {
	var objects []string
	for template, count := range map[string]int{manyPolicy: s.policies, manyService: s.services} {
		for i := range count {
			objects = append(objects, strings.NewReplacer("NUMBER", fmt.Sprint(i), "\n\t\t", " ").Replace(template))
		}
	}
	x.labels = map[string]string{"app": fmt.Sprint("app-", s.services-1)} // the last Service leads to it
	starts := func(name, spec string, targets ...Target) {
		s.settle()
		for range s.singles {
			s.recordAgainst(startAmongRules, name, milliseconds(x.start(spec, 1)), targets...)
			x.clear()
		}
	}
	for range s.crowds {
		starts(withoutRules, barePod)
		x.node.Apply(rulesFile, strings.Join(objects, "\n---\n"))
		s.awaitRules(x.node, true)
		starts(x.name, barePod, startAmongRules.targets...)
		// The Services are in the pod's namespace, so by default it gets seven variables for each.
		starts("minilet (enableServiceLinks: false)", barePod+"\nenableServiceLinks: false", startAmongRules.targets...)
		x.node.Remove(rulesFile)
		s.awaitRules(x.node, false)
	}
}

// awaitRules goes by the Services' Endpoints, which follow their rules, and by the policies' tables.
func (s *suite) awaitRules(n *node.Node, wanted bool) {
	n.Eventually(func() error {
		endpoints := len(node.Get[v1.EndpointsList](n, "/api/v1/endpoints").Items)
		if tables := run(s.t, "nft", "list", "tables"); strings.Contains(tables, "minilet-policy") != wanted || endpoints >= s.services != wanted {
			return fmt.Errorf("there are %d Endpoints, and these tables:\n%s", endpoints, tables)
		}
		return nil
	})
}
