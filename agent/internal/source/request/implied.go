package request

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// origin is what is kept with a requested object, as its Entry.Origin.
type origin struct {
	// ImpliedRequests are, by container, the requests that admission has copied from the limits of a workload's template.
	// Kubernetes copies them only into each pod, so they must follow a later change of the limit.
	ImpliedRequests map[string][]v1.ResourceName `json:"impliedRequests,omitempty"`
}

// originOf looks at an object before its admission.
func originOf(object store.Object) origin {
	o := origin{ImpliedRequests: map[string][]v1.ResourceName{}}
	if pods, ok := kinds.PodsIn(object); ok && pods.Template != nil {
		for _, c := range kinds.Containers(pods.Spec, nil) {
			for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
				if _, requested := c.Resources.Requests[name]; !requested {
					o.ImpliedRequests[c.Name] = append(o.ImpliedRequests[c.Name], name)
				}
			}
		}
	}
	return o
}

func storedOrigin(entry store.Entry) (o origin) {
	if entry.Source == store.API {
		_ = json.Unmarshal(entry.Origin, &o) // most objects have none
	}
	return o
}

func (o origin) encode() (encoded json.RawMessage) {
	if len(o.ImpliedRequests) > 0 {
		encoded, _ = json.Marshal(o) // it cannot fail
	}
	return encoded
}

// asSent returns an admitted object without the requests that were implied. It is a copy if there are any.
func (o origin) asSent(object store.Object) store.Object {
	if object == nil || len(o.ImpliedRequests) == 0 {
		return object
	}
	object = object.DeepCopyObject().(store.Object)
	pods, _ := kinds.PodsIn(object)
	for _, c := range kinds.Containers(pods.Spec, nil) {
		for _, name := range o.ImpliedRequests[c.Name] {
			delete(c.Resources.Requests, name)
		}
	}
	return object
}
