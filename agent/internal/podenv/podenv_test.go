package podenv

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/store"
)

func parsePod(t *testing.T, spec string) *v1.Pod {
	t.Helper()
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u1", Labels: map[string]string{"b": `x"y`, "a": "1"}},
		Status:     v1.PodStatus{PodIP: "10.0.0.2", PodIPs: []v1.PodIP{{IP: "10.0.0.2"}, {IP: "fd00::2"}}, HostIP: "192.0.2.2"},
	}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func resolve(t *testing.T, container string) (Process, error) {
	t.Helper()
	sources := store.New(slog.New(slog.DiscardHandler), "node")
	meta := metav1.ObjectMeta{Namespace: "shop", Name: "app"}
	sources.ConfigMaps.Put(&v1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"B": "$(A)", "A": "1"}, BinaryData: map[string][]byte{"C": {1}}})
	sources.Secrets.Put(&v1.Secret{ObjectMeta: meta, Data: map[string][]byte{"KEY": []byte("hunter2")}})
	meta.Name = "binary"
	sources.Secrets.Put(&v1.Secret{ObjectMeta: meta, Data: map[string][]byte{"KEY": []byte("hunter2\x00")}})
	pod := parsePod(t, "containers: [{"+container+"}]")
	return Resolve(pod, &pod.Spec.Containers[0], sources, nil)
}

func TestExpansion(t *testing.T) {
	values := map[string]string{"A": "1", "REF": "$(A)", "EMPTY": ""}
	for text, want := range map[string]string{
		"x$(A)y$(A)": "x1y1", "$(EMPTY)": "", "$(NONE)": "$(NONE)", "$()": "$()", "$(REF)": "$(A)",
		"$$(A)": "$(A)", "$$$(A)": "$1", "$$$$": "$$", "$A ${A} $": "$A ${A} $",
		"$(A": "$(A", "$(A)$(A$$": "1$(A$", "$($(A))": "$($(A))", "$(x$$)": "$(x$$)", ")$(": ")$(",
	} {
		if got, _ := expand(text, values); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestDoublingEveryDollarEscapesAnyText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := make([]byte, random.IntN(12))
		for i := range text {
			text[i] = "$()A"[random.IntN(4)]
		}
		if got, _ := expand(strings.ReplaceAll(string(text), "$", "$$"), map[string]string{"A": "1"}); got != string(text) {
			t.Fatalf("%q came back as %q", text, got)
		}
	}
}

func TestEnvironmentIsBuiltInOrder(t *testing.T) {
	got, err := resolve(t, `command: ["$(LATE)"], args: ["$(A)", "$(B)", "$(SKIPPED)"],
		envFrom: [{configMapRef: {name: app}}, {prefix: S_, secretRef: {name: app}}, {secretRef: {name: none, optional: true}}],
		env: [
			{name: A, value: "$(A)$(LATE)"}, {name: LATE, value: z},
			{name: RAW, valueFrom: {configMapKeyRef: {name: app, key: B}}},
			{name: KEY, valueFrom: {secretKeyRef: {name: app, key: KEY}}},
			{name: SKIPPED, valueFrom: {secretKeyRef: {name: app, key: none, optional: true}}},
			{name: B, valueFrom: {configMapKeyRef: {name: none, key: B, optional: true}}},
			{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]`)
	env := []string{"A=1$(LATE)", "B=$(A)", "S_KEY=hunter2", "LATE=z", "RAW=$(A)", "KEY=hunter2", "IP=10.0.0.2"}
	if err != nil || !slices.Equal(got.Env, env) || !slices.Equal(got.Command, []string{"z"}) ||
		!slices.Equal(got.Args, []string{"1$(LATE)", "$(A)", "$(SKIPPED)"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestErrorsNameTheCauseAndNoSecret(t *testing.T) {
	doubling := "env: [{name: A, value: x}" + strings.Repeat(`, {name: A, value: "$(A)$(A)"}`, 64) + "]"
	many := fmt.Sprintf(`env: [{name: A, value: %s}], args: [%s]`, strings.Repeat("x", 100<<10), strings.Repeat(`"$(A)",`, 70))
	for container, want := range map[string]string{
		`envFrom: [{configMapRef: {name: none}}]`:                              `configmap "none" not found`,
		`env: [{name: X, valueFrom: {secretKeyRef: {name: none, key: KEY}}}]`:  `secret "none" not found`,
		`env: [{name: X, valueFrom: {secretKeyRef: {name: app, key: none}}}]`:  "couldn't find key none in Secret shop/app",
		`env: [{name: X, valueFrom: {configMapKeyRef: {name: app, key: C}}}]`:  "couldn't find key C in ConfigMap shop/app",
		`env: [{name: X, valueFrom: {fileKeyRef: {volumeName: v, key: KEY}}}]`: "unsupported",
		`envFrom: [{secretRef: {name: binary}}]`:                               "KEY contains a NUL byte",
		doubling:                                                               "128 KiB",
		many:                                                                   "6 MiB",
	} {
		if _, err := resolve(t, container); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFields(t *testing.T) {
	pod := parsePod(t, "nodeName: node")
	for path, want := range map[string]string{
		"metadata.name": "web", "metadata.namespace": "shop", "metadata.uid": "u1", "spec.nodeName": "node",
		"metadata.labels['a']": "1", "metadata.annotations['a']": "", "metadata.labels": "a=\"1\"\nb=\"x\\\"y\"",
		"status.podIPs": "10.0.0.2,fd00::2", "status.hostIP": "192.0.2.2",
	} {
		if got, err := Field(pod, path); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", path, got, err, want)
		}
	}
}

func TestResourcesRoundUpAndFallBackToThePodAndTheNode(t *testing.T) {
	pod := parsePod(t, `{resources: {limits: {memory: 1Gi}}, initContainers: [{name: bare}],
		containers: [{name: app, resources: {requests: {cpu: 250m}, limits: {cpu: 1500m, memory: 100M}}}]}`)
	allocatable := v1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("8Gi"), "hugepages-2Mi": resource.MustParse("8Mi")}
	for _, test := range []struct{ container, resource, divisor, want string }{
		{"", "limits.cpu", "0", "2"},
		{"", "requests.cpu", "1m", "250"},
		{"", "limits.memory", "1Mi", "96"},
		{"bare", "requests.memory", "1", "0"},
		{"bare", "limits.memory", "1Mi", "1024"},
		{"bare", "limits.cpu", "1", "4"},
		{"bare", "limits.hugepages-2Mi", "1", "0"},
	} {
		ref := &v1.ResourceFieldSelector{ContainerName: test.container, Resource: test.resource, Divisor: resource.MustParse(test.divisor)}
		if got, err := Resource(pod, &pod.Spec.Containers[0], ref, allocatable); err != nil || got != test.want {
			t.Errorf("%v: got %q, %v", test, got, err)
		}
	}
}

func TestProbesSeeOnlyLiteralValues(t *testing.T) {
	c := &parsePod(t, "containers: [{env: [{name: A, value: a}, {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]}]").Spec.Containers[0]
	if got, err := ProbeCommand(c, []string{"$(A)", "$(IP)", "$(X)"}); err != nil || !slices.Equal(got, []string{"a", "", "$(X)"}) {
		t.Errorf("got %q", got)
	}
	if !NeedsPodIP(c) || NeedsPodIP(&v1.Container{Env: c.Env[:1]}) {
		t.Error("only the container with status.podIPs needs the pod's address")
	}
}

func TestProbesCommandCannotOutgrowWhatLinuxAllows(t *testing.T) {
	c := &v1.Container{Env: []v1.EnvVar{{Name: "A", Value: strings.Repeat("x", 100<<10)}}}
	for want, argv := range map[string][]string{"128 KiB": {"$(A)$(A)"}, "6 MiB": slices.Repeat([]string{"$(A)"}, 10_000)} {
		if _, err := ProbeCommand(c, argv); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRefersFindsEveryKindOfReference(t *testing.T) {
	for spec, want := range map[string]string{
		"initContainers: [{envFrom: [{configMapRef: {name: x}}]}]":         "ConfigMap",
		"containers: [{env: [{valueFrom: {configMapKeyRef: {name: x}}}]}]": "ConfigMap",
		"volumes: [{configMap: {name: x}}]":                                "ConfigMap",
		"volumes: [{projected: {sources: [{configMap: {name: x}}]}}]":      "ConfigMap",
		"containers: [{envFrom: [{secretRef: {name: x}}]}]":                "Secret",
		"containers: [{env: [{valueFrom: {secretKeyRef: {name: x}}}]}]":    "Secret",
		"volumes: [{secret: {secretName: x}}]":                             "Secret",
		"volumes: [{projected: {sources: [{secret: {name: x}}]}}]":         "Secret",
		"imagePullSecrets: [{name: x}]":                                    "Secret",
		"volumes: [{persistentVolumeClaim: {claimName: x}}]":               "PersistentVolumeClaim",
	} {
		pod := parsePod(t, spec)
		for _, kind := range []string{"ConfigMap", "Secret", "PersistentVolumeClaim"} {
			if Refers(pod, kind, "x") != (kind == want) || Refers(pod, kind, "other") {
				t.Errorf("%s: wrong about %s", spec, kind)
			}
		}
	}
}
