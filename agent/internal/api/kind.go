package api

import (
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/minilet/minilet/agent/internal/store"
)

// kind says how the objects of one table are served.
type kind[T store.Object] struct {
	table       *store.Table[T]
	plural      string
	shortNames  []string
	categories  []string
	namespaced  bool
	namedByPath bool // names may hold slashes

	columns      []column[T]
	notes        func(T) []metav1.TableRowCondition                // optional: what the CLI prints under an object's row
	fields       map[string]func(T) string                         // what a field selector may ask for, beside name and namespace
	delete       func(object T, graceSeconds *int64) error         // optional
	update       func(http.ResponseWriter, *http.Request, T) error // optional: PUT and PATCH
	subresources []subresource[T]
	scalable     bool // `kubectl scale` knows it

	others catalog
}

// subresource is a path below an object's, such as a pod's log.
type subresource[T store.Object] struct {
	name    string
	kind    schema.GroupVersionKind // with only a Kind if it is in the object's group
	methods []string
	serve   func(http.ResponseWriter, *http.Request, T) error
}

// servedKind is a kind, whatever its Go type.
type servedKind interface {
	groupVersion() schema.GroupVersion
	resources() []metav1.APIResource
	route(*http.ServeMux, catalog)
	// find returns the object that an owner reference names, if it is of this kind.
	find(namespace string, owner *metav1.OwnerReference) (store.Object, bool)
}

// catalog is all the kinds that are served.
type catalog []servedKind

var verbOf = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch",
}

func (k *kind[T]) groupVersion() schema.GroupVersion { return k.table.Kind().GroupVersion() }

func (k *kind[T]) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.table.Kind().Group, Resource: k.plural}
}

func (k *kind[T]) resources() []metav1.APIResource {
	verbs := metav1.Verbs{"get", "list", "watch"}
	if k.delete != nil {
		verbs = slices.Insert(verbs, 0, "delete")
	}
	if k.update != nil {
		verbs = append(verbs, "patch", "update")
	}
	resources := []metav1.APIResource{{
		Name: k.plural, SingularName: strings.ToLower(k.table.Kind().Kind), Kind: k.table.Kind().Kind,
		Namespaced: k.namespaced, Verbs: verbs, ShortNames: k.shortNames, Categories: k.categories,
	}}
	for _, sub := range k.subresources {
		resource := metav1.APIResource{Name: k.plural + "/" + sub.name, Group: sub.kind.Group, Version: sub.kind.Version, Kind: sub.kind.Kind, Namespaced: k.namespaced}
		for _, method := range sub.methods {
			resource.Verbs = append(resource.Verbs, verbOf[method])
		}
		resources = append(resources, resource)
	}
	if k.scalable {
		// Listed only so that `kubectl scale` gets as far as hearing which file to edit.
		resources = append(resources, metav1.APIResource{
			Name: k.plural + "/scale", Group: "autoscaling", Version: "v1", Kind: "Scale", Namespaced: true, Verbs: metav1.Verbs{},
		})
	}
	return resources
}

func (k *kind[T]) find(namespace string, owner *metav1.OwnerReference) (store.Object, bool) {
	object, ok := k.table.Get(namespace, owner.Name)
	return object, ok && owner.Kind == k.table.Kind().Kind
}

func (k *kind[T]) route(mux *http.ServeMux, others catalog) {
	k.others = others
	root := pathOf(k.groupVersion())
	collection := root + "/" + k.plural
	if k.namespaced {
		mux.Handle(collection, handler(k.serveCollection))
		collection = root + "/namespaces/{namespace}/" + k.plural
	}
	mux.Handle(collection, handler(k.serveCollection))

	object := collection + "/{name}"
	if k.namedByPath {
		object = collection + "/{name...}"
	}
	mux.Handle(object, k.withObject(k.serveObject))
	if k.scalable {
		mux.Handle(object+"/scale", k.withObject(func(_ http.ResponseWriter, _ *http.Request, object T) error { return k.refuseChange(object) }))
	}
	for _, sub := range k.subresources {
		mux.Handle(object+"/"+sub.name, k.withObject(func(w http.ResponseWriter, r *http.Request, object T) error {
			if !slices.Contains(sub.methods, r.Method) {
				return apierrors.NewMethodNotSupported(k.groupResource(), r.Method+" "+sub.name)
			}
			return sub.serve(w, r, object)
		}))
	}
}

func (k *kind[T]) withObject(serve func(http.ResponseWriter, *http.Request, T) error) handler {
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

func (k *kind[T]) serveObject(w http.ResponseWriter, r *http.Request, object T) error {
	switch {
	case r.Method == http.MethodDelete && k.delete != nil:
		return k.serveDeletion(w, r, object)
	case (r.Method == http.MethodPut || r.Method == http.MethodPatch) && k.update != nil:
		return k.update(w, r, object)
	case r.Method != http.MethodGet:
		return k.refuseChange(object)
	}
	view, err := viewOf(r)
	if err != nil {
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

func (k *kind[T]) serveCollection(w http.ResponseWriter, r *http.Request) error {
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
	respond(w, http.StatusOK, list[T]{
		TypeMeta: metav1.TypeMeta{APIVersion: k.groupVersion().String(), Kind: k.table.Kind().Kind + "List"},
		ListMeta: metav1.ListMeta{ResourceVersion: version.String()},
		Items:    objects,
	})
	return nil
}
