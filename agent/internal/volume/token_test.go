package volume

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/ocispec"
)

func TestWhichMountsLeaveNoRoomForTheToken(t *testing.T) {
	for mount, want := range map[ocispec.Mount]bool{
		{Destination: automountPath}:                                             true,
		{Destination: automountPath + "/token"}:                                  true,
		{Destination: "/run/secrets/kubernetes.io/serviceaccount"}:               true,
		{Destination: "/run/secrets", ReadOnly: true}:                            true,
		{Destination: "/var", ReadOnly: true}:                                    true,
		{Destination: "/var/run", Propagation: v1.MountPropagationBidirectional}: true,
		{Destination: "/var/run"}:                                                false,
		{Destination: "/run/secrets/app", ReadOnly: true}:                        false,
		{Destination: "/var/run/sec", ReadOnly: true}:                            false,
		{Destination: "/variables", ReadOnly: true}:                              false,
	} {
		if got := displacesAutomount(mount); got != want {
			t.Errorf("%+v: got %t", mount, got)
		}
	}
}
