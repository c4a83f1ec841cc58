package main

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// FuzzGoal checks that no condition holds for an object that has none, and that no JSONPath can panic.
func FuzzGoal(f *testing.F) {
	for _, seed := range []string{"condition=Ready=false", "jsonpath={.items[?(@.name=='a')].name}=a", "jsonpath='{.items[-3:9]}'", "delete"} {
		f.Add(seed)
	}
	object := &unstructured.Unstructured{Object: map[string]any{"items": []any{map[string]any{"name": "a"}, nil, int64(1)}}}
	f.Fuzz(func(t *testing.T, expression string) {
		if g, err := parseGoals([]string{expression}); err == nil {
			g.metBy(object)
		}
		if g, err := parseGoals([]string{"condition=" + expression}); err == nil && g.metBy(object) {
			t.Errorf("the condition %q holds", expression)
		}
	})
}
