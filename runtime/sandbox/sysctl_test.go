package sandbox

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/failure"
)

func TestSysctlsStayInThePodsNamespaces(t *testing.T) {
	for name, want := range map[string]string{
		"net.ipv4.conf.eth0/1.forwarding": "net/ipv4/conf/eth0.1/forwarding",
		"net/ipv4/conf/eth0.1/forwarding": "net/ipv4/conf/eth0.1/forwarding",
		"kernel.shmmax":                   "", // the pod has the host's IPC namespace
		"vm.swappiness":                   "",
		"net/../vm/swappiness":            "",
		"net.//.vm.swappiness":            "",
	} {
		got, err := sysctlFile(name, ownNamespaces(&v1.Pod{Spec: v1.PodSpec{HostIPC: true}}))
		if got != want || errors.Is(err, failure.ErrConfig) != (want == "") {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
}
