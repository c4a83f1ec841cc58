package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/minilet/minilet/agent/internal/store"
)

// query is a request to list or watch.
type query struct {
	metav1.ListOptions
	view    view
	version store.Version // 0: any

	table     *store.Table[store.Object]
	namespace string // "": all
	labels    labels.Selector
	fields    fields.Selector
	readers   map[string]func(store.Object) string // of the fields that are selected on
}

func (k *kind) parseQuery(r *http.Request) (*query, error) {
	q := &query{table: k.table, namespace: r.PathValue("namespace")}
	values := r.URL.Query()
	err := metav1.Convert_url_Values_To_v1_ListOptions(&values, &q.ListOptions, nil)
	if err != nil {
		return nil, badRequest("invalid list options: %v", err)
	}
	if q.view, err = viewOf(r); err != nil {
		return nil, err
	}
	if q.ResourceVersion != "" {
		version, err := strconv.ParseUint(q.ResourceVersion, 10, 63)
		if err != nil {
			return nil, badRequest("invalid resource version %q", q.ResourceVersion)
		}
		q.version = store.Version(version)
	}
	if q.labels, err = labels.Parse(q.LabelSelector); err != nil {
		return nil, badRequest("invalid label selector: %v", err)
	}
	if q.fields, err = fields.ParseSelector(q.FieldSelector); err != nil {
		return nil, badRequest("invalid field selector: %v", err)
	}
	q.readers, err = k.fieldReaders(q.fields)
	return q, err
}

func (k *kind) fieldReaders(selector fields.Selector) (map[string]func(store.Object) string, error) {
	needed := map[string]func(store.Object) string{}
	for _, term := range selector.Requirements() {
		read, ok := k.Fields[term.Field]
		if !ok {
			return nil, badRequest("field label not supported: %s; %s have %s",
				term.Field, k.Plural, strings.Join(slices.Sorted(maps.Keys(k.Fields)), ", "))
		}
		needed[term.Field] = read
	}
	return needed, nil
}

func (q *query) selects(object store.Object) bool {
	if q.namespace != "" && object.GetNamespace() != q.namespace {
		return false
	}
	values := fields.Set{}
	for name, read := range q.readers {
		values[name] = read(object)
	}
	return q.fields.Matches(values) && q.labels.Matches(labels.Set(object.GetLabels()))
}

// snapshot returns the selected objects, never as nil: an empty list's items are [], not null.
func (q *query) snapshot() ([]store.Object, store.Version) {
	objects, version := q.table.Snapshot(q.namespace)
	selected := []store.Object{}
	for _, object := range objects {
		if q.selects(object) {
			selected = append(selected, object)
		}
	}
	return selected, version
}

// isSet reads a boolean parameter as Kubernetes does: present, and neither "0" nor "false".
func isSet(query url.Values, name string) bool {
	var set bool
	_ = runtime.Convert_Slice_string_To_bool(new(query[name]), &set, nil) // cannot fail
	return set
}
