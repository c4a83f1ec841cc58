package kinds_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/kinds/kindstest"
)

func TestPolicyOfAMisspeltGroupRefusesItsFileAndAnotherProjectsSaysThatItRestrictsNothing(t *testing.T) {
	for apiVersion, refused := range map[string]bool{
		"networking.k8.io/v1": true, "networking.k8s.oi/v1": true, "network.k8s.io/v1": true, "networking.k8sio/v1": true, "networking/v1": true,
		"projectcalico.org/v3": false, "networking.gke.io/v1": false,
	} {
		file := readFile(t, kindstest.PodWith("", "")+"\n---\n{apiVersion: "+apiVersion+", kind: NetworkPolicy, metadata: {name: a}}", admit.Policy{})
		if (len(file.Errors) > 0) != refused || strings.Contains(fmt.Sprint(file.Warnings), "restricts no traffic") == refused {
			t.Errorf("%s: errors %v, warnings %v", apiVersion, file.Errors, file.Warnings)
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
