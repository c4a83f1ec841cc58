package openapi

import (
	"encoding/json"
	"fmt"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// TypeConverter gives field managers the types of every registered kind, and of Scale. It builds them on first use.
// An object must have its apiVersion and kind filled in.
func TypeConverter() managedfields.TypeConverter { return typeConverter{} }

type typeConverter struct{}

func (typeConverter) ObjectToTyped(object runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	types, err := mergeTypes()
	if err != nil {
		return nil, err
	}
	kind := object.GetObjectKind().GroupVersionKind()
	mergeType, ok := types[kind]
	if !ok {
		return nil, runtime.NewNotRegisteredErrForKind("minilet", kind)
	}
	// Not FromStructured, which compares structs as Go does. An empty map would differ from none, and the writer of a
	// label would take a whole list from its manager.
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	return mergeType.FromUnstructured(fields, options...)
}

func (typeConverter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	return managedfields.NewDeducedTypeConverter().TypedToObject(value) // which needs no schema
}

// mergeTypes converts one definition at a time. managedfields.NewTypeConverter wants them all at once, and the heap
// would keep the several MiB by which that grows it.
var mergeTypes = sync.OnceValues(func() (map[schema.GroupVersionKind]typed.ParseableType, error) {
	wanted := []schema.GroupVersionKind{autoscalingv1.SchemeGroupVersion.WithKind("Scale")}
	for _, kind := range kinds.All() {
		if wanted = append(wanted, kind.GroupVersionKind); kind.Older != nil {
			wanted = append(wanted, kind.Older.WithKind(kind.Kind))
		}
	}
	builtIn, err := schemaconv.ToSchemaFromOpenAPI(nil, false) // the types of untyped values, which each conversion appends
	if err != nil {
		return nil, err
	}
	parser, types := new(typed.Parser), map[schema.GroupVersionKind]typed.ParseableType{}
	parser.Schema.Types = builtIn.Types
	return types, eachDefinition(wanted, func(d definition) error {
		model := new(spec.Schema)
		if err := json.Unmarshal(d.schema, model); err != nil {
			return fmt.Errorf("reading the schema of %s: %w", d.name, err)
		}
		converted, err := schemaconv.ToSchemaFromOpenAPI(map[string]*spec.Schema{d.name: model}, false)
		if err != nil {
			return fmt.Errorf("converting the schema of %s: %w", d.name, err)
		}
		parser.Schema.Types = append(parser.Schema.Types, converted.Types[:len(converted.Types)-len(builtIn.Types)]...)
		if !d.kind.Empty() {
			types[d.kind] = parser.Type(d.name)
		}
		return nil
	})
})
