package agent

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestNodeSettingsAreValidated(t *testing.T) {
	err := Config{Node: NodeConfig{
		Labels:            map[string]string{"a b": ""},
		Taints:            []v1.Taint{{Key: "a", Effect: "Sometimes"}},
		ExtendedResources: v1.ResourceList{"cpu": resource.MustParse("8"), "example.com/a": resource.MustParse("0.5")},
	}}.Validate()
	for _, want := range []string{"node-labels", "register-with-taints[0].effect", "domain of your own", "whole number"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
}

func TestSettingsThatWouldFailOnlyLaterAreRefusedAtOnce(t *testing.T) {
	for _, test := range []struct {
		config  Config
		fault   string
		refused bool
	}{
		{Config{MetricsListen: "10249"}, "metrics-listen: must be such as 127.0.0.1:10249, or :10249", true},
		{Config{MetricsListen: ":10249"}, "metrics-listen", false},
		{Config{MetricsListen: ":102490"}, "metrics-listen: must be such as", true},
		{Config{API: APIConfig{Listen: "localhost"}}, "api-listen: must be such as", true},
		{Config{}, "runtime-request-timeout: must be at least 1s", true},
		{Config{RegistryTimeout: -time.Minute}, "registry-timeout: must be at least 1s", true},
		{Config{CNITimeout: time.Millisecond}, "cni-timeout: must be at least 1s", true},
		{Config{CNITimeout: time.Second}, "cni-timeout", false},
		{Config{CgroupRoot: "system"}, "cgroup-root: ", true},
		{Config{CgroupRoot: "edge/pods"}, "cgroup-root", false},
		{Config{Manifests: "/srv/pods", StateDir: "/srv/pods/state"}, "manifests: must not hold", true},
		{Config{Manifests: "/srv/pods", RunDir: "/srv/pods/a.b/run"}, "manifests: must not hold", true},
		{Config{Manifests: "/srv/pods", StateDir: "/srv/pods/.state"}, "manifests: ", false},
		{Config{Manifests: "/srv/pods", StateDir: "/srv/pods-state"}, "manifests: ", false},
	} {
		if err := test.config.Validate(); strings.Contains(fmt.Sprint(err), test.fault) != test.refused {
			t.Errorf("want %q named: %t; got:\n%v", test.fault, test.refused, err)
		}
	}
}

func TestReservingAllOfTheMachineIsRefusedByTheAgentAndTheDoctor(t *testing.T) {
	dir := t.TempDir()
	for _, test := range []struct {
		name    v1.ResourceName
		amount  string
		refused bool
	}{
		{"memory", "1Pi", true}, {"ephemeral-storage", "4Ei", true}, {"pid", "1G", true}, {"cpu", fmt.Sprint(runtime.NumCPU()), true},
		{"memory", "1Mi", false}, {"ephemeral-storage", "1Ki", false}, {"pid", "10", false}, {"cpu", "999m", false},
	} {
		// The other settings are invalid, so no agent starts.
		config := Config{
			SystemReserved: v1.ResourceList{test.name: resource.MustParse(test.amount)},
			StateDir:       dir + "/not/yet", Containerd: dir + "/absent.sock",
		}
		var diagnosis strings.Builder
		if _, err := Doctor(t.Context(), &diagnosis, config); err != nil {
			t.Fatal(err)
		}
		for _, said := range []string{fmt.Sprint(Run(t.Context(), config)), diagnosis.String()} {
			if strings.Contains(said, fmt.Sprintf("system-reserved: %s=%s leaves nothing", test.name, test.amount)) != test.refused {
				t.Errorf("%+v: got %s", test, said)
			}
		}
	}
}
