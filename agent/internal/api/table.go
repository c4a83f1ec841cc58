package api

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/minilet/minilet/agent/internal/store"
)

// What a cell says when there is nothing to say.
const (
	none    = "<none>"
	unknown = "<unknown>"
	unset   = "<unset>"
)

// The priorities of a column.
const (
	always int32 = iota
	wide         // only with -o wide
)

type column[T store.Object] struct {
	name     string
	priority int32
	cell     func(T) string
}

func nameColumn[T store.Object]() column[T] { return column[T]{"Name", always, T.GetName} }

func ageColumn[T store.Object]() column[T] {
	return column[T]{"Age", always, func(object T) string { return age(object.GetCreationTimestamp()) }}
}

func countColumn[T store.Object](name string, count func(T) int32) column[T] {
	return column[T]{name, always, func(object T) string { return strconv.Itoa(int(count(object))) }}
}

func age(since metav1.Time) string {
	if since.IsZero() {
		return unknown
	}
	return duration.HumanDuration(time.Since(since.Time))
}

func valueOr[S ~string](optional *S, fallback string) string {
	if optional == nil {
		return fallback
	}
	return string(*optional)
}

// abridge fits a list into a cell.
func abridge(items []string, separator, empty string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s + %d more...", strings.Join(items[:shown], separator), len(items)-shown)
	}
	return cmp.Or(strings.Join(items, separator), empty)
}

// view is the form in which a client wants objects: as they are, or as the rows of a Table.
type view struct {
	table   bool
	include metav1.IncludeObjectPolicy // how much of its object a row carries
}

// viewOf takes the first form in the Accept header that the server has.
func viewOf(r *http.Request) (view, error) {
	for offer := range strings.SplitSeq(cmp.Or(r.Header.Get("Accept"), "*/*"), ",") {
		mediaType, params, err := mime.ParseMediaType(offer)
		switch {
		case err != nil, mediaType != runtime.ContentTypeJSON && mediaType != "application/*" && mediaType != "*/*":
		case params["as"] == "":
			return view{}, nil
		case params["as"] == "Table" && params["g"] == metav1.GroupName && params["v"] == "v1":
			return tableView(metav1.IncludeObjectPolicy(r.URL.Query().Get("includeObject")))
		}
	}
	return view{}, failure(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
		"only the following media types are accepted: application/json, application/json;as=Table;v=v1;g=meta.k8s.io")
}

func tableView(include metav1.IncludeObjectPolicy) (view, error) {
	switch include {
	case "", metav1.IncludeNone, metav1.IncludeMetadata, metav1.IncludeObject:
		return view{table: true, include: cmp.Or(include, metav1.IncludeMetadata)}, nil
	}
	return view{}, badRequest("includeObject must be None, Metadata or Object, not %q", include)
}

func (k *kind[T]) present(v view, object T) runtime.Object {
	if v.table {
		return k.tabulate(v, object.GetResourceVersion(), object)
	}
	return object
}

func (k *kind[T]) tabulate(v view, resourceVersion string, objects ...T) *metav1.Table {
	table := &metav1.Table{ListMeta: metav1.ListMeta{ResourceVersion: resourceVersion}, Rows: []metav1.TableRow{}}
	table.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("Table"))
	for _, c := range k.columns {
		definition := metav1.TableColumnDefinition{Name: c.name, Type: "string", Priority: c.priority}
		if c.name == "Name" {
			definition.Format = "name" // clients put the kind before it when they list several
		}
		table.ColumnDefinitions = append(table.ColumnDefinitions, definition)
	}
	for _, object := range objects {
		table.Rows = append(table.Rows, k.row(v, object))
	}
	return table
}

func (k *kind[T]) row(v view, object T) metav1.TableRow {
	var row metav1.TableRow
	for _, c := range k.columns {
		row.Cells = append(row.Cells, c.cell(object))
	}
	if k.notes != nil {
		row.Conditions = k.notes(object)
	}
	switch v.include {
	case metav1.IncludeObject:
		row.Object.Object = object
	case metav1.IncludeMetadata:
		partial := meta.AsPartialObjectMetadata(object)
		partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
		row.Object.Object = partial
	case metav1.IncludeNone:
	}
	return row
}
