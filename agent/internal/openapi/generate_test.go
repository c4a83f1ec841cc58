package openapi

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"io"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

var update = flag.Bool("update", false, "rewrite definitions.gz")

const (
	ownKinds  = "github.com/minilet/minilet/agent/internal/kinds"
	refPrefix = "#/components/schemas/"
)

// apiPackages are the packages whose kinds have definitions, each with its API group.
var apiPackages = map[string]string{
	"k8s.io/api/apps/v1":                      "apps",
	"k8s.io/api/authentication/v1":            "authentication.k8s.io",
	"k8s.io/api/authorization/v1":             "authorization.k8s.io",
	"k8s.io/api/autoscaling/v1":               "autoscaling",
	"k8s.io/api/autoscaling/v2":               "autoscaling",
	"k8s.io/api/batch/v1":                     "batch",
	"k8s.io/api/coordination/v1":              "coordination.k8s.io",
	"k8s.io/api/core/v1":                      "",
	"k8s.io/api/discovery/v1":                 "discovery.k8s.io",
	"k8s.io/api/events/v1":                    "events.k8s.io",
	"k8s.io/api/networking/v1":                "networking.k8s.io",
	"k8s.io/api/node/v1":                      "node.k8s.io",
	"k8s.io/api/policy/v1":                    "policy",
	"k8s.io/api/rbac/v1":                      "rbac.authorization.k8s.io",
	"k8s.io/api/scheduling/v1":                "scheduling.k8s.io",
	"k8s.io/api/storage/v1":                   "storage.k8s.io",
	"k8s.io/metrics/pkg/apis/metrics/v1beta1": "metrics.k8s.io",
	ownKinds: "minilet.dev",
}

func TestDefinitionsAreThoseOfTheSource(t *testing.T) {
	want := generate(t)
	if *update {
		var file bytes.Buffer
		w, err := gzip.NewWriterLevel(&file, gzip.BestCompression)
		must(t, err)
		_, err = w.Write(want)
		must(t, cmp.Or(err, w.Close()))
		must(t, os.WriteFile("definitions.gz", file.Bytes(), 0o644))
		return
	}
	r, err := gzip.NewReader(bytes.NewReader(definitionsFile))
	must(t, err)
	got, err := io.ReadAll(r)
	if must(t, err); !bytes.Equal(got, want) {
		t.Error("definitions.gz is out of date: go test ./agent/internal/openapi -run Definitions -update")
	}
}

// model is an OpenAPI schema, with Kubernetes' extensions.
type model struct {
	Description   string                    `json:"description,omitempty"`
	Type          string                    `json:"type,omitempty"`
	Format        string                    `json:"format,omitempty"`
	Ref           string                    `json:"$ref,omitempty"`
	AllOf         []model                   `json:"allOf,omitempty"`
	OneOf         []model                   `json:"oneOf,omitempty"`
	Default       json.RawMessage           `json:"default,omitempty"`
	Enum          []string                  `json:"enum,omitempty"`
	Required      []string                  `json:"required,omitempty"`
	Items         *model                    `json:"items,omitempty"`
	Values        *model                    `json:"additionalProperties,omitempty"`
	Properties    map[string]model          `json:"properties,omitempty"`
	Kinds         []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind,omitempty"`
	ListType      string                    `json:"x-kubernetes-list-type,omitempty"`
	ListMapKeys   []string                  `json:"x-kubernetes-list-map-keys,omitempty"`
	MapType       string                    `json:"x-kubernetes-map-type,omitempty"`
	PatchStrategy string                    `json:"x-kubernetes-patch-strategy,omitempty"`
	PatchMergeKey string                    `json:"x-kubernetes-patch-merge-key,omitempty"`
}

var scalars = map[string]model{
	"string": {Type: "string"}, "bool": {Type: "boolean"}, "float64": {Type: "number", Format: "double"},
	"int32": {Type: "integer", Format: "int32"}, "int64": {Type: "integer", Format: "int64"},
}

// selfEncoding are the structs that write their own JSON.
var selfEncoding = map[string]model{
	"io.k8s.apimachinery.pkg.api.resource.Quantity":   {OneOf: []model{{Type: "string"}, {Type: "number"}}},
	"io.k8s.apimachinery.pkg.apis.meta.v1.Duration":   {Type: "string"},
	"io.k8s.apimachinery.pkg.apis.meta.v1.FieldsV1":   {Type: "object"},
	"io.k8s.apimachinery.pkg.apis.meta.v1.MicroTime":  {Type: "string", Format: "date-time"},
	"io.k8s.apimachinery.pkg.apis.meta.v1.Time":       {Type: "string", Format: "date-time"},
	"io.k8s.apimachinery.pkg.runtime.RawExtension":    {Type: "object"},
	"io.k8s.apimachinery.pkg.util.intstr.IntOrString": {Format: "int-or-string", OneOf: []model{{Type: "integer"}, {Type: "string"}}},
}

type generator struct {
	t        *testing.T
	packages map[string]*goPackage
	defined  sets.Set[string]
	lines    []string // each after those that it refers to
}

func generate(t *testing.T) []byte {
	g := &generator{t: t, packages: map[string]*goPackage{}, defined: sets.New[string]()}
	for _, importPath := range slices.Sorted(maps.Keys(apiPackages)) {
		pkg := g.load(importPath)
		for _, name := range slices.Sorted(maps.Keys(pkg.types)) {
			if named := pkg.types[name]; !named.kind().Empty() {
				g.define(named)
			}
		}
	}
	slices.Reverse(g.lines)
	return []byte(strings.Join(g.lines, ""))
}

func (g *generator) load(importPath string) *goPackage {
	if g.packages[importPath] == nil {
		g.packages[importPath] = loadPackage(g.t, importPath)
	}
	return g.packages[importPath]
}

// kind is empty unless the type is an object of the API, with metadata.
func (n *goType) kind() schema.GroupVersionKind {
	structure, isStruct := n.expr.(*ast.StructType)
	group, inAPI := apiPackages[n.pkg.path]
	embeds := func(name string) bool {
		return slices.ContainsFunc(structure.Fields.List, func(field *ast.Field) bool {
			selector, ok := field.Type.(*ast.SelectorExpr)
			return ok && selector.Sel.Name == name
		})
	}
	if !isStruct || !inAPI || !embeds("TypeMeta") || !embeds("ObjectMeta") {
		return schema.GroupVersionKind{}
	}
	return schema.GroupVersionKind{Group: group, Version: path.Base(n.publicPath()), Kind: n.name}
}

func (n *goType) publicPath() string {
	return strings.Replace(n.pkg.path, ownKinds, "minilet.dev/v1", 1)
}

// modelName is such as io.k8s.api.core.v1.Pod.
func (n *goType) modelName() string {
	host, rest, _ := strings.Cut(n.publicPath(), "/")
	labels := strings.Split(host, ".")
	slices.Reverse(labels)
	return strings.Join(slices.Concat(labels, strings.Split(rest, "/"), []string{n.name}), ".")
}

// define adds a struct's line, once.
func (g *generator) define(named *goType) {
	name := named.modelName()
	if g.defined.Has(name) {
		return
	}
	g.defined.Insert(name)
	refs, kind := sets.New[string](), ""
	m, special := selfEncoding[name]
	if !special {
		m = model{Type: "object", Properties: map[string]model{}, MapType: named.comment.value("structType")}
		g.addFields(&m, named, refs)
	}
	if gvk := named.kind(); !gvk.Empty() {
		m.Kinds, kind = []metav1.GroupVersionKind{metav1.GroupVersionKind(gvk)}, kindColumn(gvk)
	}
	m.Description = named.comment.text
	encoded, err := json.Marshal(m)
	must(g.t, err)
	g.lines = append(g.lines, fmt.Sprintf("%s\t%s\t%s\t%s\n", name, kind, strings.Join(sets.List(refs), " "), encoded))
}

func (g *generator) addFields(to *model, owner *goType, refs sets.Set[string]) {
	for _, field := range owner.expr.(*ast.StructType).Fields.List {
		if field.Tag == nil {
			continue
		}
		tag, c := reflect.StructTag(unquote(field.Tag)), parseComment(field.Doc)
		name, options, _ := strings.Cut(tag.Get("json"), ",")
		if name == "" {
			g.addFields(to, g.resolve(owner, field.Type), refs)
		}
		if name == "" || name == "-" {
			continue
		}
		m := g.modelOf(owner, field.Type, refs)
		if m.Ref != "" { // nothing may stand beside a $ref
			m = model{AllOf: []model{m}}
		}
		m.mark(c)
		m.Description, m.PatchStrategy, m.PatchMergeKey = c.text, tag.Get("patchStrategy"), tag.Get("patchMergeKey")
		// A list's key that is left out merges as its default.
		_, pointer := field.Type.(*ast.StarExpr)
		if value := []byte(c.value("default")); json.Valid(value) {
			m.Default = value
		} else if !pointer && options == "" && m.Format != "byte" {
			m.Default = json.RawMessage(map[string]string{"string": `""`, "integer": "0", "boolean": "false"}[m.Type])
		}
		if c.has("required") || !c.has("optional") && options == "" {
			to.Required = append(to.Required, name)
		}
		to.Properties[name] = m
	}
}

// mark applies the markers that say how a list or map merges.
func (m *model) mark(c comment) {
	m.ListType = cmp.Or(c.value("listType"), m.ListType)
	m.MapType = cmp.Or(c.value("mapType"), c.value("structType"), m.MapType)
	m.ListMapKeys = append(m.ListMapKeys, c.markers["listMapKey"]...)
}

func (g *generator) modelOf(in *goType, expr ast.Expr, refs sets.Set[string]) model {
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return g.modelOf(in, expr.X, refs)
	case *ast.MapType:
		return model{Type: "object", Values: new(g.modelOf(in, expr.Value, refs))}
	case *ast.ArrayType:
		if element, ok := expr.Elt.(*ast.Ident); ok && element.Name == "byte" {
			return model{Type: "string", Format: "byte"}
		}
		return model{Type: "array", Items: new(g.modelOf(in, expr.Elt, refs))}
	case *ast.Ident:
		if m, ok := scalars[expr.Name]; ok {
			return m
		}
	}
	named := g.resolve(in, expr)
	if _, isStruct := named.expr.(*ast.StructType); isStruct {
		g.define(named)
		refs.Insert(named.modelName())
		return model{Ref: refPrefix + named.modelName()}
	}
	m := g.modelOf(named, named.expr, refs)
	m.mark(named.comment)
	if values := named.pkg.constants[named.name]; named.comment.has("enum") && !slices.Contains(values, notLiteral) {
		m.Enum = sets.List(sets.New(values...))
	}
	return m
}

// resolve finds the type that a name in another type's source stands for.
func (g *generator) resolve(in *goType, expr ast.Expr) (named *goType) {
	switch expr := expr.(type) {
	case *ast.Ident:
		named = in.pkg.types[expr.Name]
	case *ast.SelectorExpr:
		named = g.load(in.imports[expr.X.(*ast.Ident).Name]).types[expr.Sel.Name]
	}
	if named == nil {
		g.t.Fatalf("%s has a field of a type that the generator does not know: %v", in.modelName(), expr)
	}
	return named
}
