package main

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent"
	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/runtime/images"
)

// exported returns what an export prints, as "KIND NAME" with commas between.
func (a *testAgent) exported(line string) (objects, stderr string) {
	a.t.Helper()
	got := a.launch(line, "").finish()
	found := agent.ReadDocuments([]string{"-"}, strings.NewReader(got.stdout), false)
	if got.code != 0 || found.Errors != nil {
		a.t.Fatalf("minilet %s: %+v, %v", line, got, found.Errors)
	}
	var names []string
	for _, d := range found.Objects {
		names = append(names, d.Object.GetKind()+" "+d.Object.GetName())
	}
	return strings.Join(names, ", "), got.stderr
}

func TestExportHasWhatBelongsInAFile(t *testing.T) {
	a := newAgent(t)
	a.ConfigMaps.Put(&v1.ConfigMap{ObjectMeta: fake.Metadata("default", "of-a-file")})
	if got := a.launch("apply -f -", shop+`---
{apiVersion: v1, kind: Namespace, metadata: {name: blog}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: theme, namespace: blog, labels: {app: blog}, annotations: {meta.helm.sh/release-name: blog}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: sh.helm.release.v1.blog.v1}, type: helm.sh/release.v1}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: blog}, imagePullSecrets: [{name: registry}]}
`).finish(); got.code != 0 {
		t.Fatal(got)
	}
	const holdsSecrets, helmLoses = "holds Secrets", "the release blog"
	for line, want := range map[string]struct{ objects, warning string }{
		"export":                         {"ConfigMap theme, ConfigMap settings, Deployment web, Namespace blog, Secret login, ServiceAccount default", holdsSecrets},
		"export -n blog":                 {"ConfigMap theme, Namespace blog, ServiceAccount default", helmLoses},
		"export -n default --no-secrets": {"ConfigMap settings, Deployment web", ""},
		"export -l app=blog":             {"ConfigMap theme", helmLoses},
		"export cm":                      {"ConfigMap theme, ConfigMap settings", helmLoses},
		"export deploy/web":              {"Deployment web", ""},
		"export pods":                    {"", "No objects"},
	} {
		if objects, stderr := a.exported(line); objects != want.objects || !strings.Contains(stderr, want.warning) || want.warning == "" && stderr != "" {
			t.Errorf("minilet %s: got %q and %q, want %+v", line, objects, stderr, want)
		}
	}
	a.fails("export cm/of-a-file", "did not come through the API")
	a.launch("export secret/login", "").expect(outcome{
		stdout: "---\napiVersion: v1\ndata:\n  password: bm8=\nkind: Secret\nmetadata:\n  name: login\n  namespace: default\ntype: Opaque\n",
		stderr: "Warning: the output holds Secrets: keep it private, or use --no-secrets\n",
	})
}

func TestAnyTextSurvivesApplyAndExport(t *testing.T) {
	a, random := newAgent(t), rand.New(rand.NewPCG(1, 2))
	pieces := []string{"no", "y", "~", "0o7", "1e3", "1_0", "<<", "2001-01-01", " ", "\t", "\n", "\r", "#", ": ", "---", "'", `"`, `\`, "*", "!", "\x00", "\x7f", "\u0085", "\u2028", "\ufeff", "😀", strings.Repeat("word ", 30)}
	settings := v1.ConfigMap{Data: map[string]string{"on": "", "1": "", "null": ""}}
	settings.APIVersion, settings.Kind, settings.Name, settings.Namespace = "v1", "ConfigMap", "a", "default"
	for i := range 2000 {
		for range 1 + random.IntN(4) {
			settings.Data["k"+strconv.Itoa(i)] += pieces[random.IntN(len(pieces))]
		}
	}
	input, err := json.Marshal(settings)
	must(t, err)
	a.feeds("apply -f -", string(input), "configmap/a created")
	found := agent.ReadDocuments([]string{"-"}, bytes.NewBufferString(a.launch("export", "").finish().stdout), false)
	if len(found.Objects) != 1 || found.Warnings != nil {
		t.Fatalf("got %v, %v", found.Errors, found.Warnings)
	}
	for key, want := range settings.Data {
		if got := found.Objects[0].Object.Object["data"].(map[string]any)[key]; got != want {
			t.Errorf("%q became %q", want, got)
		}
	}
}

func TestGetImagesCountsTheirPods(t *testing.T) {
	a := newAgent(t)
	digest, arrived := "sha256:"+strings.Repeat("ab", 32), time.Now().Add(-10*time.Hour)
	a.Node.Images = []images.Summary{
		{Name: "docker.io/library/redis:latest", Digest: digest, SizeBytes: 3 << 20, Origin: images.Pulled, Arrived: arrived},
		{Name: "example.com/idle:1", Digest: "sha256:" + strings.Repeat("0", 64), SizeBytes: 1 << 10, Origin: images.Imported, Arrived: arrived},
	}
	for name, image := range map[string]string{"short": "redis", "pinned": "redis@" + digest, "other": "redis:7"} {
		pod := fake.ReadyPod(name)
		pod.Spec.Containers[0].Image = image
		a.Pods.Put(pod)
	}
	a.prints("get images",
		"NAME                             DIGEST                SIZE   ORIGIN     PODS   AGE",
		"docker.io/library/redis:latest   sha256:abababababab   3MiB   Pulled     2      10h",
		"example.com/idle:1               sha256:000000000000   1KiB   Imported   0      10h")
	a.prints("get image example.com/idle:1 -o name", "image.minilet.dev/example.com/idle:1")
	a.fails("get images -w --no-headers -l a=b", "watch is not supported")
}
