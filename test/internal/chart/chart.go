// Package chart makes the chart that `helm create` starts a user with, fit to run where there is no registry.
package chart

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/minilet/minilet/test/testhost"
)

// Starter has the helm on the PATH create its starter chart in dir, whose last element names the chart. The only change
// is that the server and the test pod run the test image. The value `steps` replaces the server's steps for testapp.
func Starter(ctx context.Context, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	if output, err := exec.CommandContext(ctx, "helm", "create", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("helm create: %w: %s", err, output)
	}
	repository, tag, _ := strings.Cut(testhost.Image, ":")
	const command = `command: {{ concat (list "/testapp" "main") (.Values.steps | default (list "http=80" "wait")) | toJson }}`
	for _, edit := range []struct{ file, old, text string }{
		{"values.yaml", "repository: nginx", "repository: " + repository},
		{"values.yaml", `tag: ""`, `tag: "` + tag + `"`},
		{"templates/deployment.yaml", "imagePullPolicy:", command + "\n          imagePullPolicy:"},
		{"templates/tests/test-connection.yaml", "image: busybox", "image: " + testhost.Image},
	} {
		if err := replace(filepath.Join(dir, edit.file), edit.old, edit.text); err != nil {
			return err
		}
	}
	return nil
}

func replace(path, old, text string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if count := strings.Count(string(content), old); count != 1 {
		return fmt.Errorf("%s has %q %d times: this Helm's starter chart is not the one known", path, old, count)
	}
	return os.WriteFile(path, []byte(strings.Replace(string(content), old, text, 1)), 0o600)
}
