//go:build cluster

package cluster

import (
	"bytes"
	"os"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

func TestProgramIsSmallAndLacksTheClientset(t *testing.T) {
	program := must(os.ReadFile(testhost.Minilet(t)))
	if size := float64(len(program)) / (1 << 20); size >= 40 {
		t.Errorf("minilet has %.1f MiB, and must stay under 40", size)
	}
	// Even a stripped program names its functions.
	for name, wanted := range map[string]bool{"k8s.io/client-go/rest.": true, "k8s.io/client-go/kubernetes": false} {
		if linked := bytes.Contains(program, []byte(name)); linked != wanted {
			t.Errorf("minilet links %s: %t", name, linked)
		}
	}
}
