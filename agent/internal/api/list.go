package api

import (
	"bytes"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/minilet/minilet/agent/internal/store"
)

// listPartBytes is how much of a list is encoded before it is sent, give or take an item.
const listPartBytes = 64 << 10

// list is the wire form of every kind's list.
type list[T runtime.Object] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

func (k *kind) respondList(w http.ResponseWriter, v view, version store.Version, objects []store.Object) {
	w.Header().Set("Content-Type", "application/json")
	var err error
	if v.table {
		err = writeList(w, k.tabulate(v, version.String()), objects, func(object store.Object) metav1.TableRow { return k.row(v, object) })
	} else {
		empty := list[runtime.Object]{ListMeta: metav1.ListMeta{ResourceVersion: version.String()}, Items: []runtime.Object{}}
		empty.APIVersion, empty.Kind = k.kindIn(v).GroupVersion().String(), k.kindIn(v).Kind+"List"
		err = writeList(w, empty, objects, func(object store.Object) runtime.Object { return k.present(v, object) })
	}
	if err != nil {
		panic(http.ErrAbortHandler) // too late for a Status, but the client must not take the list for complete
	}
}

// writeList sends a list part by part, so that a slow reader holds one part and not the whole. The items go into the last
// field of empty, which is an empty array.
func writeList[List, Item any](w http.ResponseWriter, empty List, objects []store.Object, itemOf func(store.Object) Item) error {
	const end = "]}\n"
	var part bytes.Buffer
	encoder := json.NewEncoder(&part)
	if err := encoder.Encode(empty); err != nil {
		return err
	}
	part.Truncate(part.Len() - len(end))
	for i, object := range objects {
		if part.Len() >= listPartBytes {
			if err := writePart(w, &part); err != nil {
				return err
			}
		}
		if i > 0 {
			part.WriteByte(',')
		}
		if err := encoder.Encode(itemOf(object)); err != nil {
			return err
		}
		part.Truncate(part.Len() - len("\n"))
	}
	part.WriteString(end)
	_, err := part.WriteTo(w)
	return err
}

// writePart returns when the request may work on its next part.
func writePart(w http.ResponseWriter, part *bytes.Buffer) error {
	if _, err := part.WriteTo(w); err != nil {
		return err
	}
	if limited, ok := w.(*turnWriter); ok {
		return limited.takeTurn()
	}
	return nil
}
