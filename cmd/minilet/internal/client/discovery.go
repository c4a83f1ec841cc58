package client

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is a kind that the agent serves. Its Group and Version are filled in.
type Resource struct{ metav1.APIResource }

// The resources that commands use by name.
var (
	Pods           = Resource{metav1.APIResource{Version: "v1", Name: "pods", SingularName: "pod", Kind: "Pod", Namespaced: true}}
	Events         = Resource{metav1.APIResource{Version: "v1", Name: "events", SingularName: "event", Kind: "Event", Namespaced: true}}
	Nodes          = Resource{metav1.APIResource{Version: "v1", Name: "nodes", SingularName: "node", Kind: "Node"}}
	ReplicaSets    = Resource{metav1.APIResource{Group: "apps", Version: "v1", Name: "replicasets", Namespaced: true}}
	EndpointSlices = Resource{metav1.APIResource{Group: "discovery.k8s.io", Version: "v1", Name: "endpointslices", Namespaced: true}}
	// Namespaces lists every namespace in use, declared or not.
	Namespaces = Resource{metav1.APIResource{Version: "v1", Name: "namespaces", SingularName: "namespace", Kind: "Namespace"}}
)

// Type is the resource as kubectl prints it before a name, such as "pod" or "deployment.apps".
func (r Resource) Type() string { return strings.TrimSuffix(r.SingularName+"."+r.Group, ".") }

func (r Resource) answersTo(word string) bool {
	name, qualifier, _ := strings.Cut(strings.ToLower(word), ".")
	return slices.Contains([]string{"", r.Group, r.Version + "." + r.Group}, qualifier) &&
		(name == r.Name || name == r.SingularName || slices.Contains(r.ShortNames, name) || slices.Contains(r.Categories, name))
}

func (r Resource) root() string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.Group + "/" + r.Version
}

// Catalog is all the resources that an agent serves.
type Catalog []Resource

// Discover asks the agent what it serves.
func (c *Client) Discover(ctx context.Context) (Catalog, error) {
	others, err := fetch[metav1.APIGroupList](ctx, c.rest.Get().AbsPath("/apis"))
	if err != nil {
		return nil, err
	}
	core := metav1.APIGroup{PreferredVersion: metav1.GroupVersionForDiscovery{Version: "v1"}}
	var catalog Catalog
	for _, group := range slices.Insert(others.Groups, 0, core) {
		resources, err := c.resourcesIn(ctx, schema.GroupVersion{Group: group.Name, Version: group.PreferredVersion.Version})
		if err != nil {
			return nil, err
		}
		catalog = append(catalog, resources...)
	}
	return catalog, nil
}

func (c *Client) resourcesIn(ctx context.Context, home schema.GroupVersion) ([]Resource, error) {
	if known, ok := c.resources.Load(home); ok {
		return known.([]Resource), nil
	}
	root := Resource{metav1.APIResource{Group: home.Group, Version: home.Version}}.root()
	list, err := fetch[metav1.APIResourceList](ctx, c.rest.Get().AbsPath(root))
	if err != nil {
		return nil, err
	}
	var resources []Resource
	for _, resource := range list.APIResources {
		if resource.SingularName != "" && slices.Contains(resource.Verbs, "list") { // not subresources, metrics or reviews
			resource.Group, resource.Version = home.Group, home.Version
			resources = append(resources, Resource{resource})
		}
	}
	c.resources.Store(home, resources)
	return resources, nil
}

// Find returns the resource that a word names, such as "po" or "Pod", or those of a category such as "all".
func (c Catalog) Find(word string) ([]Resource, error) {
	found := slices.DeleteFunc(slices.Clone(c), func(r Resource) bool { return !r.answersTo(word) })
	if len(found) == 0 {
		return nil, fmt.Errorf("the server doesn't have a resource type %q; it has %s", word, strings.Join(c.Names(), ", "))
	}
	if !slices.Contains(found[0].Categories, strings.ToLower(word)) {
		return found[:1], nil // events are in two groups
	}
	return found, nil
}

// Names returns the resources' plural names, sorted.
func (c Catalog) Names() []string {
	var names []string
	for _, r := range c {
		names = append(names, r.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
