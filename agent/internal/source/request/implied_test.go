package request

import (
	"log/slog"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestATemplatesRequestFollowsItsLimitUntilItIsSet(t *testing.T) {
	s, web := New(Config{Store: store.New(slog.New(slog.DiscardHandler), "box")}), new(appsv1.Deployment)
	if err := yaml.Unmarshal([]byte(`{metadata: {namespace: default, name: web}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: "app:1", resources: {limits: {memory: 64Mi}}}]}}}}`), web); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Create(t.Context(), web, Options{Manager: "test"}); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ limit, request, want string }{
		{"32Mi", "", "32Mi"}, {"128Mi", "", "128Mi"}, {"128Mi", "128Mi", "128Mi"}, {"256Mi", "", "128Mi"},
	} {
		result, err := s.Update(t.Context(), kinds.KeyOf(web), func(current store.Object) (store.Object, error) {
			resources := &current.(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Resources
			if resources.Limits[v1.ResourceMemory] = resource.MustParse(step.limit); step.request != "" {
				resources.Requests = v1.ResourceList{v1.ResourceMemory: resource.MustParse(step.request)}
			}
			return current, nil
		}, Options{Manager: "test"})
		if err != nil {
			t.Fatalf("%+v: %v", step, err)
		}
		if got := result.Object.(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Resources.Requests.Memory(); got.String() != step.want {
			t.Errorf("%+v: the request is %s", step, got)
		}
	}
}
