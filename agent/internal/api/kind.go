package api

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// kind serves the objects of one table.
type kind struct {
	*kinds.Kind
	actions
	store *store.Store
	table *store.Table[store.Object]
}

func newKind(s *store.Store, registered *kinds.Kind, a actions) *kind {
	return &kind{registered, a, s, s.Table(registered)}
}

// actions is what a client can do with a kind's objects, beside reading them. Every field is optional.
type actions struct {
	delete       func(store.Object, *metav1.DeleteOptions) error
	checkDelete  func(*metav1.DeleteOptions) error // in a dry run too
	update       objectHandler                     // PUT and PATCH
	subresources []subresource
}

// objectHandler serves a request about an object that exists.
type objectHandler func(http.ResponseWriter, *http.Request, store.Object) error

// subresource is a path below an object's, such as a pod's log.
type subresource struct {
	name    string
	kind    schema.GroupVersionKind // with only a Kind if it is in the object's group
	methods []string
	serve   objectHandler
}

// servedKind is a kind from the store, or the metrics.
type servedKind interface {
	groupVersion() schema.GroupVersion
	resources() []metav1.APIResource
	route(*http.ServeMux)
}

var verbOf = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch",
}

func (k *kind) groupVersion() schema.GroupVersion { return k.GroupVersion() }

func (k *kind) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.Plural}
}

func (k *kind) resources() []metav1.APIResource {
	verbs := metav1.Verbs{"get", "list", "watch"}
	if k.delete != nil {
		verbs = slices.Insert(verbs, 0, "delete")
	}
	if k.update != nil {
		verbs = append(verbs, "patch", "update")
	}
	resources := []metav1.APIResource{{
		Name: k.Plural, SingularName: strings.ToLower(k.table.Kind().Kind), Kind: k.table.Kind().Kind,
		Namespaced: k.Namespaced, Verbs: verbs, ShortNames: k.ShortNames, Categories: k.Categories,
	}}
	for _, sub := range k.subresources {
		resource := metav1.APIResource{Name: k.Plural + "/" + sub.name, Group: sub.kind.Group, Version: sub.kind.Version, Kind: sub.kind.Kind, Namespaced: k.Namespaced}
		for _, method := range sub.methods {
			resource.Verbs = append(resource.Verbs, verbOf[method])
		}
		resources = append(resources, resource)
	}
	if k.Scalable {
		// Listed only so that `kubectl scale` gets as far as hearing which file to edit.
		resources = append(resources, metav1.APIResource{
			Name: k.Plural + "/scale", Group: "autoscaling", Version: "v1", Kind: "Scale", Namespaced: true, Verbs: metav1.Verbs{},
		})
	}
	return resources
}

func (k *kind) route(mux *http.ServeMux) {
	root := pathOf(k.groupVersion())
	collection := root + "/" + k.Plural
	if k.Namespaced {
		mux.Handle(collection, handler(k.serveCollection))
		collection = root + "/namespaces/{namespace}/" + k.Plural
	}
	mux.Handle(collection, handler(k.serveCollection))

	object := collection + "/{name}"
	if k.NamedByPath {
		object = collection + "/{name...}"
	}
	mux.Handle(object, k.withObject(k.serveObject))
	if k.Scalable {
		mux.Handle(object+"/scale", k.withObject(func(_ http.ResponseWriter, _ *http.Request, object store.Object) error { return k.refuseChange(object) }))
	}
	for _, sub := range k.subresources {
		mux.Handle(object+"/"+sub.name, k.withObject(func(w http.ResponseWriter, r *http.Request, object store.Object) error {
			if !slices.Contains(sub.methods, r.Method) {
				return apierrors.NewMethodNotSupported(k.groupResource(), r.Method+" "+sub.name)
			}
			return sub.serve(w, r, object)
		}))
	}
}

func (k *kind) withObject(serve objectHandler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		object, ok := k.table.Get(r.PathValue("namespace"), r.PathValue("name"))
		switch {
		case ok:
			return serve(w, r, object)
		case r.Method == http.MethodPatch && k.update == nil: // server-side apply creates by patching
			return k.refuseCreation()
		default:
			return apierrors.NewNotFound(k.groupResource(), r.PathValue("name"))
		}
	}
}

func (k *kind) serveObject(w http.ResponseWriter, r *http.Request, object store.Object) error {
	switch {
	case r.Method == http.MethodDelete && k.delete != nil:
		return k.serveDeletion(w, r, object)
	case (r.Method == http.MethodPut || r.Method == http.MethodPatch) && k.update != nil:
		return k.update(w, r, object)
	case r.Method != http.MethodGet:
		return k.refuseChange(object)
	}
	view, err := viewOf(r)
	if err := cmp.Or(err, refuseRolloutStatus(r, object)); err != nil {
		return err
	}
	respond(w, http.StatusOK, k.present(view, object))
	return nil
}

// list is the wire form of every kind's list.
type list[T store.Object] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

func (k *kind) serveCollection(w http.ResponseWriter, r *http.Request) error {
	switch r.Method {
	case http.MethodGet:
	case http.MethodPost:
		return k.refuseCreation()
	default:
		return apierrors.NewMethodNotSupported(k.groupResource(), r.Method+" of a collection")
	}
	q, err := k.parseQuery(r)
	if err != nil {
		return err
	}
	if q.Watch {
		k.serveWatch(w, r, q)
		return nil
	}

	// A server may ignore "limit", and one node's objects make one page.
	objects, version := q.snapshot()
	if q.ResourceVersionMatch == metav1.ResourceVersionMatchExact && q.version != version {
		return expired(q.version)
	}
	if q.view.table {
		respond(w, http.StatusOK, k.tabulate(q.view, version.String(), objects...))
		return nil
	}
	respond(w, http.StatusOK, list[store.Object]{
		TypeMeta: metav1.TypeMeta{APIVersion: k.groupVersion().String(), Kind: k.table.Kind().Kind + "List"},
		ListMeta: metav1.ListMeta{ResourceVersion: version.String()},
		Items:    objects,
	})
	return nil
}
