package openapi

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// pathItem has a path's operations by their HTTP methods, in lower case.
type pathItem map[string]operation

type operation struct {
	Action      string                  `json:"x-kubernetes-action"`
	Kind        metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	Parameters  []parameter             `json:"parameters,omitempty"`
	RequestBody *requestBody            `json:"requestBody,omitempty"`
	Responses   map[string]response     `json:"responses"`
}

type parameter struct {
	Name     string `json:"name"`
	In       string `json:"in"`
	Required bool   `json:"required,omitempty"`
	Schema   struct {
		Type string `json:"type"`
	} `json:"schema"`
}

type requestBody struct {
	Content map[string]struct{} `json:"content"`
}

type response struct {
	Description string `json:"description"`
}

// verbRule says how one of discovery's verbs looks in OpenAPI.
type verbRule struct {
	method, action string
	onCollection   bool
	query          string
	bodies         []string
}

// kubectl leaves validation to the server only if PATCH lists fieldValidation, and takes merge keys from the schemas
// only if it lists the strategic merge patch.
const writeQuery = "dryRun fieldManager fieldValidation"

var (
	objectBodies = []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	patchBodies  = []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType)}
	verbRules    = map[string]verbRule{
		"get":              {"get", "get", false, "", nil},
		"list":             {"get", "list", true, "labelSelector fieldSelector resourceVersion watch", nil},
		"create":           {"post", "post", true, writeQuery, objectBodies},
		"update":           {"put", "put", false, writeQuery, objectBodies},
		"patch":            {"patch", "patch", false, writeQuery + " force", patchBodies},
		"delete":           {"delete", "delete", false, "dryRun gracePeriodSeconds propagationPolicy", nil},
		"deletecollection": {"delete", "deletecollection", true, "dryRun labelSelector fieldSelector propagationPolicy", nil},
	}
	parameterTypes = map[string]string{"watch": "boolean", "force": "boolean", "gracePeriodSeconds": "integer"} // the rest are strings
)

// KindOf returns the kind of one of the resources, which for a subresource may be of another group.
func (g Group) KindOf(resource metav1.APIResource) schema.GroupVersionKind {
	if resource.Version != "" {
		return schema.GroupVersionKind{Group: resource.Group, Version: resource.Version, Kind: resource.Kind}
	}
	return g.WithKind(resource.Kind)
}

func (g Group) paths() map[string]pathItem {
	paths := map[string]pathItem{}
	for _, resource := range g.Resources {
		for _, verb := range resource.Verbs {
			rule, ok := verbRules[verb]
			if !ok { // a watch is a list
				continue
			}
			path := g.pathOf(resource, rule.onCollection)
			if paths[path] == nil {
				paths[path] = pathItem{}
			}
			paths[path][rule.method] = rule.operation(path, g.KindOf(resource))
		}
	}
	return paths
}

func (g Group) pathOf(resource metav1.APIResource, collection bool) string {
	path := g.Path
	if resource.Namespaced {
		path += "/namespaces/{namespace}"
	}
	switch plural, subresource, _ := strings.Cut(resource.Name, "/"); {
	case subresource != "":
		return path + "/" + plural + "/{name}/" + subresource
	case collection:
		return path + "/" + plural
	default:
		return path + "/" + plural + "/{name}"
	}
}

func (rule verbRule) operation(path string, kind schema.GroupVersionKind) operation {
	op := operation{Action: rule.action, Kind: metav1.GroupVersionKind(kind), Responses: map[string]response{"200": {"OK"}}}
	for _, name := range []string{"namespace", "name"} {
		if strings.Contains(path, "{"+name+"}") {
			op.Parameters = append(op.Parameters, newParameter(name, "path"))
		}
	}
	for name := range strings.FieldsSeq(rule.query) {
		op.Parameters = append(op.Parameters, newParameter(name, "query"))
	}
	if rule.bodies != nil {
		op.RequestBody = &requestBody{Content: map[string]struct{}{}}
		for _, mediaType := range rule.bodies {
			op.RequestBody.Content[mediaType] = struct{}{}
		}
	}
	return op
}

func newParameter(name, in string) parameter {
	p := parameter{Name: name, In: in, Required: in == "path"}
	p.Schema.Type = cmp.Or(parameterTypes[name], "string")
	return p
}
