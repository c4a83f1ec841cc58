package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// Query selects objects of one resource.
type Query struct {
	Resource       Resource
	Namespace      string // "": all. Ignored for a resource without namespaces
	Name           string // "": all
	Labels, Fields string // selectors
}

// Row is an object, with the cells that the agent prints for it.
type Row struct {
	Object *unstructured.Unstructured `json:"object"`
	Cells  []string                   `json:"cells"`
	Notes  []metav1.TableRowCondition `json:"conditions"`
}

// Table is the answer to a Query. One form serves every command, since each row carries its whole object.
type Table struct {
	metav1.ListMeta `json:"metadata"`
	Columns         []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows            []Row                          `json:"rows"`
}

// Conditioned is what the statuses of all kinds with conditions have in common.
type Conditioned struct {
	Status struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// As converts an object to its Go type.
func As[T any](object *unstructured.Unstructured) (*T, error) {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return typed, nil
}

// List returns what a query selects, which may be nothing.
func (c *Client) List(ctx context.Context, q Query) (Table, error) {
	return fetch[Table](ctx, c.selection(q))
}

// ListAs is List, with the objects converted to their Go type.
func ListAs[T any](ctx context.Context, c *Client, q Query) ([]*T, error) {
	table, err := c.List(ctx, q)
	if err != nil {
		return nil, err
	}
	objects := make([]*T, len(table.Rows))
	for i, row := range table.Rows {
		if objects[i], err = As[T](row.Object); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// Get is List, except that a name which selects nothing is an error.
func (c *Client) Get(ctx context.Context, q Query) (Table, error) {
	table, err := c.List(ctx, q)
	if err == nil && q.Name != "" && len(table.Rows) == 0 {
		err = apierrors.NewNotFound(schema.GroupResource{Group: q.Resource.Group, Resource: q.Resource.Name}, q.Name)
	}
	return table, err
}

var errWatchEnded = errors.New("the agent ended the watch: it has stopped or is restarting")

// Watch calls changed for each change after a Table's version, until that or the connection fails.
func (c *Client) Watch(ctx context.Context, q Query, after string, changed func(watch.EventType, Row) error) error {
	stream, err := c.selection(q).Param("watch", "true").Param("resourceVersion", after).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var event metav1.WatchEvent
		if err := decoder.Decode(&event); err != nil {
			return cmp.Or(ctx.Err(), errWatchEnded)
		}
		if event.Type == string(watch.Error) {
			var refusal apierrors.StatusError
			return cmp.Or[error](json.Unmarshal(event.Object.Raw, &refusal.ErrStatus), &refusal)
		}
		var table Table
		if err := json.Unmarshal(event.Object.Raw, &table); err != nil {
			return fmt.Errorf("reading a change to %s: %w", q.Resource.Name, err)
		}
		for _, row := range table.Rows {
			if err := changed(watch.EventType(event.Type), row); err != nil {
				return err
			}
		}
	}
}

// Delete asks for the deletion of this very object, and not of a successor with its name.
func (c *Client) Delete(ctx context.Context, r Resource, object metav1.Object, options metav1.DeleteOptions) error {
	options.Preconditions = metav1.NewUIDPreconditions(string(object.GetUID()))
	body, err := json.Marshal(options)
	if err != nil {
		return err
	}
	return c.request(http.MethodDelete, r, object.GetNamespace()).Suffix(object.GetName()).Body(body).Do(ctx).Error()
}

// selection asks for a name by field selector, so that lists and watches agree and a name may hold any character.
func (c *Client) selection(q Query) *rest.Request {
	selector := q.Fields
	if q.Name != "" {
		selector = strings.TrimSuffix(fields.OneTermEqualSelector("metadata.name", q.Name).String()+","+selector, ",")
	}
	return c.request(http.MethodGet, q.Resource, q.Namespace).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").
		Param("includeObject", string(metav1.IncludeObject)).
		Param("labelSelector", q.Labels).
		Param("fieldSelector", selector)
}

func (c *Client) request(method string, r Resource, namespace string) *rest.Request {
	return c.rest.Verb(method).AbsPath(r.root()).NamespaceIfScoped(namespace, r.Namespaced && namespace != "").Resource(r.Name)
}
