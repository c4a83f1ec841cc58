package cluster

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/pod"
	"github.com/minilet/minilet/agent/internal/store"
)

func newConfig(t *testing.T) Config {
	config := Config{
		Credentials: Credentials{Kubeconfig: filepath.Join(t.TempDir(), "node.conf"), StateDir: t.TempDir()}, RunDir: t.TempDir(),
		Store: store.New(slog.New(slog.DiscardHandler), "box"), Node: new(node.Node), Pods: new(pod.Manager), Log: slog.Default(),
	}
	must(t, errors.Join(os.Mkdir(folder(config.StateDir), 0o700), os.Mkdir(folder(config.RunDir), 0o700)))
	return config
}

// joinedConfig has the credentials that a bootstrap leaves. Their key is good for nothing else.
func joinedConfig(t *testing.T) Config {
	config := newConfig(t)
	write(t, config.Kubeconfig, strings.ReplaceAll(read(t, "testdata/kubeconfig-v1.yaml"), "STATE", config.StateDir))
	write(t, config.certificateFile(), read(t, "testdata/client.pem"))
	return config
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCredentialsOfTheFirstReleaseOpenWhole(t *testing.T) {
	config := joinedConfig(t)
	id, stored := openIdentity(config), read(t, config.Kubeconfig)
	if !closed(id.joined) || id.current.Subject.CommonName != "system:node:box" {
		t.Fatalf("the node has not joined: %v", id.resume())
	}
	must(t, config.removeKubeconfig())
	if !absent(config.Kubeconfig) {
		t.Error("the kubeconfig is not known as minilet's")
	}
	must(t, config.saveKubeconfig(id.server.Load()))
	if written := read(t, config.Kubeconfig); written != stored {
		t.Errorf("written anew, it is\n%s", written)
	}
}

func TestDamagedCredentialsAreNamedAndNeverQuoted(t *testing.T) {
	const twice = "users: [{name: a, user: {token: swordfish}}, {name: a, user: {token: swordfish}}]"
	cutAt := func(text string) func(string) string {
		return func(content string) string {
			before, _, _ := strings.Cut(content, text)
			return before
		}
	}
	to := func(content string) func(string) string { return func(string) string { return content } }
	for _, test := range []struct {
		certificate bool
		damage      func(string) string
		want        string
	}{
		{false, to(""), "it is empty"},
		{false, to("\x00\x00\x00"), "it is damaged"},
		{false, to(twice), "it is damaged"},
		{false, cutAt("contexts:"), "names no server"},
		{false, cutAt("users:"), "it has no credentials"},
		{true, to(""), "client.pem is empty"},
		{true, to("swordfish"), "client.pem is damaged"},
		{true, cutAt("-----END EC"), "client.pem is damaged"},
	} {
		config := joinedConfig(t)
		path := config.Kubeconfig
		if test.certificate {
			path = config.certificateFile()
		}
		sound := read(t, path)
		write(t, path, test.damage(sound))
		member, err := Open(config)
		must(t, err)
		err = member.identity.join(t.Context())
		if err == nil || !strings.Contains(err.Error(), config.Kubeconfig) || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "swordfish") {
			t.Errorf("got %v, want %q", err, test.want)
		}
		write(t, path, sound)
		if err := member.identity.join(t.Context()); err != nil || !closed(member.identity.joined) {
			t.Errorf("after %q was mended: %v", test.want, err)
		}
	}
}

func TestKubeconfigIsReplacedOnlyIfNobodyWroteIt(t *testing.T) {
	server := openIdentity(joinedConfig(t)).server.Load()
	for content, replaced := range map[string]bool{"": true, "\x00\x00": true, "# mine": false, "max-pods: [": false} {
		config := newConfig(t)
		write(t, config.Kubeconfig, content)
		if must(t, config.saveKubeconfig(server)); (read(t, config.Kubeconfig) != content) != replaced {
			t.Errorf("%q has become %q", content, read(t, config.Kubeconfig))
		}
	}
}

func TestCertificateThatCannotBeKeptIsStillUsed(t *testing.T) {
	config := newConfig(t)
	must(t, os.Remove(folder(config.StateDir)))
	id := openIdentity(config)
	if err := id.adopt(openIdentity(joinedConfig(t)).server.Load(), []byte(read(t, "testdata/client.pem"))); err == nil || !closed(id.joined) {
		t.Errorf("the error is %v, and joined is %t", err, closed(id.joined))
	}
}
