package main

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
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

// FuzzNodeChange checks that a label or a taint that has been set can be removed by its key.
func FuzzNodeChange(f *testing.F) {
	for _, seed := range []string{"a=b:NoSchedule", "example.com/a:NoExecute", "a-=b=c", "a-"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, change string) {
		node := new(v1.Node)
		_, _ = relabel(node, []string{change}, false)
		for key := range node.Labels {
			if _, err := relabel(node, []string{key + "-"}, false); err != nil || len(node.Labels) > 0 {
				t.Errorf("%q leaves the labels %v, %v", change, node.Labels, err)
			}
		}
		_, _ = retaint(node, []string{change}, false)
		for _, taint := range node.Spec.Taints {
			if _, err := retaint(node, []string{taint.Key + "-"}, false); err != nil || len(node.Spec.Taints) > 0 {
				t.Errorf("%q leaves the taints %v, %v", change, node.Spec.Taints, err)
			}
		}
	})
}

// FuzzReferences checks that arguments which name something never come to mean all objects of a resource.
func FuzzReferences(f *testing.F) {
	for _, seed := range []string{"pod/web manifest/a/b.yaml", "pods,jobs web", "pod/", "pod "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		references, _ := parseReferences(strings.Split(line, " "))
		if strings.ContainsAny(line, " /") && slices.ContainsFunc(references, func(r reference) bool { return r.name == "" }) {
			t.Errorf("%q gives %v", line, references)
		}
	})
}
