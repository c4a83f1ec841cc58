package agent

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestNodeSettingsAreValidated(t *testing.T) {
	err := NodeConfig{
		Labels:            map[string]string{"a b": ""},
		Taints:            []v1.Taint{{Key: "a", Effect: "Sometimes"}},
		ExtendedResources: v1.ResourceList{"cpu": resource.MustParse("8"), "example.com/a": resource.MustParse("0.5")},
	}.validate()
	for _, want := range []string{"node-labels", "register-with-taints[0].effect", "domain of your own", "whole number"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
}
