package openapi

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	mergeschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/kinds"
)

func TestEveryKindHasAType(t *testing.T) {
	for _, kind := range kinds.All() {
		object := kind.New()
		object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
		if _, err := TypeConverter().ObjectToTyped(object); err != nil {
			t.Errorf("%v: add its package to apiPackages, and run the test with -run Definitions -update", err)
		}
	}
}

func parse(t *testing.T, manifest string) (*typed.TypedValue, error) {
	t.Helper()
	object := new(unstructured.Unstructured)
	must(t, yaml.Unmarshal([]byte(manifest), object))
	return TypeConverter().ObjectToTyped(object)
}

func TestListsMergeByTheirKeys(t *testing.T) {
	const head = "{apiVersion: v1, kind: Pod, spec: {containers: [{name: a, "
	old, err := parse(t, head+"args: [x], ports: [{containerPort: 53}], resources: {limits: {cpu: 1}}}, {name: b}]}}")
	must(t, err)
	applied, err := parse(t, head+"args: [z], ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]}}")
	must(t, err)
	merged, err := old.Merge(applied)
	must(t, err)
	object, err := TypeConverter().TypedToObject(merged)
	must(t, err)
	want := new(unstructured.Unstructured)
	must(t, yaml.Unmarshal([]byte(head+`args: [z], resources: {limits: {cpu: 1}},
  ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}, {name: b}]}}`), want))
	if !reflect.DeepEqual(object, want) {
		t.Errorf("got %v", object)
	}
}

func TestWhatHasNoTypeIsRefused(t *testing.T) {
	if _, err := parse(t, "{apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 1, copies: 2}}"); err == nil || !strings.Contains(err.Error(), ".spec.copies: field not declared") {
		t.Errorf("an unknown field: %v", err)
	}
	if _, err := parse(t, "{apiVersion: v1, kind: Binding}"); !runtime.IsNotRegisteredError(err) {
		t.Errorf("a kind that is not served: %v", err)
	}
}

// Kubernetes generates client-go's schema from the same source with its own tools, so the two must agree.
func TestTypesMergeAsKubernetesOwnDo(t *testing.T) {
	source, err := os.ReadFile(filepath.Join(packageDir(t, "k8s.io/client-go/applyconfigurations/internal"), "internal.go"))
	must(t, err)
	theirs, err := typed.NewParser(typed.YAMLObject(strings.Split(string(source), "`")[1]))
	must(t, err)
	types, err := mergeTypes()
	must(t, err)
	for kind, ours := range types {
		if kind.Group != "minilet.dev" && kind.Kind != "Scale" { // client-go has no schema for these
			comparison{t, ours.Schema, &theirs.Schema}.compare(kind.Kind, ours.TypeRef, ours.TypeRef, nil)
		}
	}
}

type comparison struct {
	t            *testing.T
	ours, theirs *mergeschema.Schema
}

// compare checks one type, and the defaults of those of its fields that are the keys of a list.
func (c comparison) compare(path string, ourRef, theirRef mergeschema.TypeRef, keys []string) {
	ours, _ := c.ours.Resolve(ourRef)
	theirs, found := c.theirs.Resolve(theirRef)
	switch {
	case !found:
		c.t.Errorf("%s: Kubernetes has no such type", path)
	case theirs.Scalar != nil:
		// A Quantity is a string or a number, which client-go's schema says in another way than the API server's.
		if ours.Scalar == nil || *ours.Scalar != *theirs.Scalar && !strings.HasSuffix(*ourRef.NamedType, ".Quantity") {
			c.t.Errorf("%s: is not a %s", path, *theirs.Scalar)
		}
	case theirs.List != nil:
		if ours.List == nil || ours.List.ElementRelationship != theirs.List.ElementRelationship || !slices.Equal(ours.Keys, theirs.Keys) {
			c.t.Errorf("%s: got %+v, want %+v", path, ours.List, theirs.List)
			return
		}
		c.compare(path+"[]", ours.List.ElementType, theirs.List.ElementType, ours.Keys)
	case ours.Map == nil || (ours.Map.ElementRelationship == mergeschema.Atomic) != (theirs.Map.ElementRelationship == mergeschema.Atomic) || len(ours.Fields) != len(theirs.Fields):
		c.t.Errorf("%s: got %+v, want %+v", path, ours.Map, theirs.Map)
	case len(theirs.Fields) == 0:
		c.compare(path+".*", ours.Map.ElementType, theirs.Map.ElementType, nil)
	default:
		for _, want := range theirs.Fields {
			got, _ := ours.FindField(want.Name)
			if slices.Contains(keys, want.Name) && fmt.Sprint(got.Default) != fmt.Sprint(want.Default) {
				c.t.Errorf("%s.%s: the default is %v, want %v", path, want.Name, got.Default, want.Default)
			}
			c.compare(path+"."+want.Name, got.Type, want.Type, nil)
		}
	}
}
