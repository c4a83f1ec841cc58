//go:build privileged

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
)

// answers maps shell scripts to what they print, with any white space as one blank.
type answers map[string]string

// expectInside runs each script in a container. Its errors count as output, and its exit code does not count.
func expectInside(t *testing.T, pod *node.Pod, container string, want answers) {
	t.Helper()
	for script, answer := range want {
		output := pod.Exec(container, "set +e; ( "+script+" ) 2>&1; true")
		if got := strings.Join(strings.Fields(output), " "); got != answer {
			t.Errorf("in %s/%s, `%s` prints %q, want %q", pod.Name, container, script, got, answer)
		}
	}
}

// awaitInside waits until a script succeeds in a container.
func awaitInside(pod *node.Pod, container, script string) {
	pod.Exec(container, "until "+script+"; do sleep 0.1; done")
}

// writable is a script that prints "yes" or "no".
func writable(path string) string { return "touch " + path + " 2>/dev/null && echo yes || echo no" }

// fileSystemOf is a script that prints the type of the file system that holds a path.
func fileSystemOf(path string) string { return "stat -f -c %T " + path }

// expectWaiting waits until a container waits for a reason, and asserts that its message has the text.
func expectWaiting(t *testing.T, pod *node.Pod, container, reason, text string) {
	t.Helper()
	message := node.Status(pod.Await(node.Waiting(container, reason)), container).State.Waiting.Message
	if !strings.Contains(message, text) {
		t.Errorf("%s/%s waits with %q, which lacks %q", pod.Name, container, message, text)
	}
}

// addBusybox gives the node an image with these settings, and without testapp.
func addBusybox(t *testing.T, n *node.Node, name string, settings ocispec.ImageConfig) {
	t.Helper()
	archive := filepath.Join(t.TempDir(), filepath.Base(name)+".tar")
	settings.Env = append(settings.Env, "PATH=/bin")
	must(t, image.WriteConfigured(archive, name, settings))
	n.AddImage(archive)
	n.Eventually(func() error {
		if !strings.Contains(n.Ctr("images", "list", "--quiet"), name) {
			return fmt.Errorf("%s has not been imported", name)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
