package admit

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSafeSysctlsAreThoseOfTheBaselineStandard(t *testing.T) {
	for _, name := range append([]string{"net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_slow_start_after_idle"}, safeSysctls...) {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: v1.PodSpec{
			Containers:      []v1.Container{{Name: "app", Image: "app:1"}},
			SecurityContext: &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: name, Value: "1"}}},
		}}
		if errs, _ := Admit(nil, pod, Policy{PodSecurity: "baseline"}); len(errs) > 0 {
			t.Error(errs)
		}
	}
}

func TestAClustersPodIsHeldToTheNodesPolicyAndFields(t *testing.T) {
	const token = "volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: token}}]}}]"
	for spec, want := range map[string]string{
		token:                    "<nil>",
		"hostUsers: false":       "spec.hostUsers: unsupported",
		"runtimeClassName: kata": "spec.runtimeClassName: unsupported",
		"hostPID: true":          "violates the baseline Pod Security Standard",
		"securityContext: {sysctls: [{name: net.core.somaxconn, value: '1'}]}": "net.core.somaxconn is unsafe",
	} {
		pod := example(t, "Pod", "spec: {"+spec+"}").(*v1.Pod)
		if got := fmt.Sprint(CheckBound(pod, Policy{PodSecurity: "baseline"})); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}
