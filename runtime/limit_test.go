package runtime

import (
	"errors"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestHugeAccountFileIsNotRead(t *testing.T) {
	root := t.TempDir()
	err := errors.Join(os.Mkdir(root+"/etc", 0o700), os.WriteFile(root+"/etc/group", nil, 0o600), os.Truncate(root+"/etc/group", maxAccountFileBytes+1))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := readAccounts(root); !errors.Is(err, ErrConfig) || !strings.Contains(err.Error(), "at most 4 MiB") {
		t.Errorf("got %v", err)
	}
}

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

func TestRunDirectoryTooLongForContainerdsSocketIsRefused(t *testing.T) {
	config := PrivateConfig{StateDir: t.TempDir(), RunDir: t.TempDir() + "/" + strings.Repeat("x", maxPrivateAddress)}
	if _, err := StartPrivate(t.Context(), config); err == nil || !strings.Contains(err.Error(), "shorter run directory") {
		t.Errorf("got %v", err)
	}
}
