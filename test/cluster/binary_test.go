//go:build cluster

package cluster

import (
	"bytes"
	"os"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

// The clientset would cost an idle agent 14 MiB.
func TestProgramLacksTheClientset(t *testing.T) {
	program := must(os.ReadFile(testhost.Minilet(t)))
	// Even a stripped program names its functions.
	for name, wanted := range map[string]bool{"k8s.io/client-go/rest.": true, "k8s.io/client-go/kubernetes": false} {
		if linked := bytes.Contains(program, []byte(name)); linked != wanted {
			t.Errorf("minilet links %s: %t", name, linked)
		}
	}
}
