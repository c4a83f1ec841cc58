package runtime

import (
	"errors"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestContainersShareTheirPodsRoomForTerminationMessages(t *testing.T) {
	r := &Runtime{cfg: Config{RunDir: t.TempDir()}}
	pod := &v1.Pod{Spec: v1.PodSpec{InitContainers: make([]v1.Container, 2), Containers: make([]v1.Container, 4)}}
	run := Run{Pod: pod, Container: &pod.Spec.Containers[0]}
	if err := errors.Join(r.prepareRunDir(run), os.WriteFile(r.runDir(run).terminationLog(), make([]byte, maxMessageBytes), 0o600)); err != nil {
		t.Fatal(err)
	}
	if message, err := r.terminationMessage(t.Context(), run, Exit{}); err != nil || len(message) != 2048 {
		t.Errorf("one of six containers gets %d bytes, %v", len(message), err)
	}
}
