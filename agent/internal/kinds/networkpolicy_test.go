package kinds_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/kinds/kindstest"
)

func TestMisspeltPolicyRefusesItsFileAndAnotherProjectsSaysThatItRestrictsNothing(t *testing.T) {
	for _, test := range []struct{ group, kind, warning string }{
		{"networking.k8.io", "NetworkPolicy", ""},
		{"networking.k8s.oi", "NetworkPolicy", ""},
		{"network.k8s.io", "NetworkPolicy", ""},
		{"networking", "NetworkPolicy", ""},
		{"networking.k8s.io", "Networkpolicy", ""},
		{"networking.k8s.io", "NetworkPolicies", ""},
		{"networking.k8.io", "NetworkPolcy", ""},
		{"projectcalico.org", "NetworkPolicy", "restricts no traffic"},
		{"networking.gke.io", "NetworkPolicy", "restricts no traffic"},
		{"policy.networking.k8s.io", "AdminNetworkPolicy", "restricts no traffic"},
		{"networking.k8s.io", "IPAddress", "is skipped"},
	} {
		policy := fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: a}}", test.group, test.kind)
		file := readFile(t, kindstest.PodWith("", "")+"\n---\n"+policy, admit.Policy{})
		if refused := test.warning == ""; refused != strings.Contains(fmt.Sprint(file.Errors), "did you mean") || !strings.Contains(fmt.Sprint(file.Warnings), test.warning) {
			t.Errorf("%s: errors %v, warnings %v", policy, file.Errors, file.Warnings)
		}
	}
}

func TestPolicyWarnsOfADirectionThatItLeavesOpen(t *testing.T) {
	for spec, want := range map[string]string{
		"policyTypes: [Ingress], egress: [{ports: [{port: 53}]}]": "spec.egress",
		"policyTypes: [Egress], ingress: [{ports: [{port: 80}]}]": "spec.ingress",
		"egress: []":                         "spec.egress",
		"policyTypes: [Egress], egress: []":  "",
		"policyTypes: [Ingress], egress: []": "",
		"ingress: [], egress: [{}]":          "",
	} {
		file := readFile(t, kindstest.ObjectWith("NetworkPolicy", spec), admit.Policy{})
		var got []string
		for _, warning := range file.Warnings {
			got = append(got, warning.Field)
		}
		if len(file.Errors) > 0 || strings.Join(got, " ") != want {
			t.Errorf("%s: errors %v, warnings %v; want a warning at %q", spec, file.Errors, file.Warnings, want)
		}
	}
}
