package server

import (
	"os/exec"
	"strings"
	"testing"
)

// What this package imports is initialised before the process takes over, and so stays in its memory.
func TestImportsNoLargePackage(t *testing.T) {
	imported, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(imported), "traffic/snapshot") {
		t.Fatalf("go list: %v\n%s", err, imported)
	}
	for path := range strings.FieldsSeq(string(imported)) {
		for _, large := range []string{"k8s.io/", "github.com/containerd/", "github.com/prometheus/", "google.golang.org/"} {
			if strings.Contains(path, large) {
				t.Errorf("the traffic process imports %s", path)
			}
		}
	}
}
