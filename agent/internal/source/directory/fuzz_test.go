package directory

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/kinds/kindstest"
)

// FuzzRead checks that every problem has a place, and that what is accepted reads back the same from its own JSON.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		webPod, kindstest.FullPod, "a: &a [*a]", `{"apiVersion":"v1","kind":"List","items":[{}]}`,
		"{apiVersion: v1, kind: Secret, metadata: {generateName: s}, data: {a: YQ==}, <<: {stringData: {b: c}}}",
		kindstest.ObjectWith("Deployment", "LASTING, strategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 1}}"),
		kindstest.ObjectWith("DaemonSet", "LASTING, updateStrategy: {type: OnDelete}"),
		kindstest.ObjectWith("StatefulSet", "LASTING, volumeClaimTemplates: [{metadata: {name: d}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"),
		kindstest.ObjectWith("CronJob", `schedule: "*/5 1-3 * * MON", timeZone: UTC, jobTemplate: {spec: {ENDING, completions: 2, completionMode: Indexed}}`),
		kindstest.ObjectWith("Service", "type: NodePort, selector: {a: b}, sessionAffinity: ClientIP, ports: [{port: 80, targetPort: http, nodePort: 30080}]"),
		kindstest.ObjectWith("LimitRange", "limits: [{type: Container, min: {cpu: 1m}, max: {cpu: 2}, maxLimitRequestRatio: {cpu: 2}}]"),
		kindstest.ObjectWith("ResourceQuota", "hard: {pods: 1, limits.memory: 1e9}, scopes: [NotBestEffort]"),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		file := read("a.yaml", content, Options{})
		if len(file.Errors) > 0 && (file.Errors[0].Line == 0 || len(file.Objects) > 0) {
			t.Fatalf("%d objects, errors %q", len(file.Objects), describe(file.Errors))
		}
		for _, declared := range file.Objects {
			encoded, err := json.Marshal(declared.Object)
			if err != nil {
				t.Fatal(err)
			}
			again, err := json.Marshal(mustRead(t, string(encoded))[0].Object)
			if err != nil || !bytes.Equal(encoded, again) {
				t.Fatalf("%s became %s, %v", encoded, again, err)
			}
		}
	})
}

// FuzzFollow checks that a path leads where the kernel takes it, if it takes it anywhere.
func FuzzFollow(f *testing.F) {
	root, err := filepath.EvalSymlinks(f.TempDir())
	if err == nil {
		err = os.MkdirAll(root+"/d/d", 0o700)
	}
	for name, target := range map[string]string{"l": "d/d", "d/u": "..", "d/d/a": root + "/d", "o": "o", "d/c": "../l/a/u", "x": "none"} {
		if err == nil {
			err = os.Symlink(target, filepath.Join(root, name))
		}
	}
	if err != nil {
		f.Fatal(err)
	}
	steps := []string{"d", "l", "u", "a", "o", "c", "x", ".", "..", ""}
	f.Add([]byte{1, 8, 5})
	f.Add([]byte{0, 5, 1, 3})
	f.Fuzz(func(t *testing.T, choices []byte) {
		path := []string{"."}
		for _, choice := range choices[:min(len(choices), 100)] {
			path = append(path, steps[int(choice)%len(steps)])
		}
		want, wantErr := os.Stat(root + "/" + strings.Join(path, "/"))
		place, got, err := follow(root, strings.Join(path, "/"), func(string) {})
		if (err == nil) != (wantErr == nil) || err == nil && !os.SameFile(got, want) {
			t.Errorf("%q leads to %s, %v; the kernel says %v", path, place, err, wantErr)
		}
	})
}
