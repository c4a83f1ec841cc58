package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
)

func TestCostlyBodiesAreRefusedOnEveryRoad(t *testing.T) {
	a := newAgent(t)
	const (
		quotas = "/api/v1/namespaces/default/resourcequotas"
		head   = `{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "a"}, "spec": `
	)
	a.expectHTTP(http.MethodPost, quotas, head+"{}}", http.StatusCreated, "")
	bomb := "{a0: &a0 [x, x]"
	for i := range 30 {
		bomb += fmt.Sprintf(", a%d: &a%[1]d [*a%d, *a%[2]d]", i+1, i)
	}
	for spec, want := range map[string]string{
		`{"hard": {"cpu": "1e-999999999"}}`:                         "a quantity may have",
		`{"scopes": [""` + strings.Repeat(`,""`, 10_000) + "]}":     "at most 10000 items",
		`{"x": [1` + strings.Repeat(",1", bodyLimits.Values) + "]}": "more than 100000 values",
		strings.Repeat("[", 70) + strings.Repeat("]", 70):           "64 levels",
		bomb + "}": "more than 100000 values",
		"[&a " + strings.Repeat("x", 1<<20) + ", *a, *a, *a]": "3 MiB",
	} {
		body := head + spec + "}"
		for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML} {
			a.expectHTTP(http.MethodPost, quotas, body, http.StatusBadRequest, want, "Content-Type", mediaType)
		}
		for _, patch := range []types.PatchType{types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType} {
			a.expectHTTP(http.MethodPatch, quotas+"/a?fieldManager=test", body, http.StatusBadRequest, want, "Content-Type", string(patch))
		}
	}
	a.expectHTTP(http.MethodPatch, quotas+"/a", `[{"op": "add", "path": "/spec/hard", "value": {"cpu": "1e-999999999"}}]`,
		http.StatusUnprocessableEntity, "a quantity may have", "Content-Type", string(types.JSONPatchType))
	a.expectHTTP(http.MethodDelete, quotas+"/a", bomb+"}", http.StatusBadRequest, "more than 100000 values")

	message, err := runtime.Encode(protobuf.NewSerializer(nil, nil), &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Args: make([]string, 10_001)}}}})
	must(t, err)
	a.expectHTTP(http.MethodPost, podsPath, string(message), http.StatusBadRequest, "at most 10000 items", "Content-Type", runtime.ContentTypeProtobuf)
}

func TestBodyMayHaveThreeMiB(t *testing.T) {
	a := newAgent(t)
	const path, object = "/api/v1/namespaces/default/configmaps", `{"metadata": {"name": "a"}}`
	a.expectHTTP(http.MethodPost, path, object+strings.Repeat(" ", 3<<20-len(object)), http.StatusCreated, "")
	a.expectHTTP(http.MethodPost, path, object+strings.Repeat(" ", 3<<20-len(object)+1), http.StatusRequestEntityTooLarge, "RequestEntityTooLarge")
}
