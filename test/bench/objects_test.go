//go:build privileged

package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
)

// requestedKinds are what the API is filled with, in equal parts. No pod runs, so only the agent's own work is measured.
var requestedKinds = []struct{ collection, manifest string }{
	{"/api/v1/namespaces/default/configmaps", `{metadata: {name: NAME}, data: {key: value}}`},
	{"/api/v1/namespaces/default/secrets", `{metadata: {name: NAME}, stringData: {key: value}}`},
	{"/api/v1/namespaces/default/services", `{metadata: {name: NAME}, spec: {selector: {app: NAME}, ports: [{port: 80}]}}`},
	{"/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings",
		`{metadata: {name: NAME}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: NAME}]}`},
	{"/apis/apps/v1/namespaces/default/deployments", `{metadata: {name: NAME}, spec: {replicas: 0, selector: {matchLabels: {app: NAME}},
		template: {metadata: {labels: {app: NAME}}, spec: {containers: [{name: main, image: "app:1"}]}}}}`},
}

func BenchmarkManyObjects(b *testing.B) { newSuite(b).growingAPI(newMinilet(b)) }

// requested is one of those objects.
type requested struct {
	node   *node.Node
	number int
}

func (r requested) name() string { return fmt.Sprint("object-", r.number) }

func (r requested) path() string {
	return requestedKinds[r.number%len(requestedKinds)].collection + "/" + r.name()
}

func (r requested) create() {
	kind := requestedKinds[r.number%len(requestedKinds)]
	node.Send[json.RawMessage](r.node, http.MethodPost, kind.collection, strings.NewReplacer("NAME", r.name(), "\n\t\t", " ").Replace(kind.manifest), http.StatusCreated)
}

func (r requested) patch() {
	node.Send[json.RawMessage](r.node, http.MethodPatch, r.path(), `{metadata: {labels: {patched: "yes"}}}`, http.StatusOK)
}

func (r requested) delete() {
	node.Send[json.RawMessage](r.node, http.MethodDelete, r.path(), "", http.StatusOK)
}

// growingAPI finds the cost to be linear if a write, and each object of a list, costs the same among many as among few.
func (s *suite) growingAPI(x *subject) {
	var targets []Target
	stored := 0
	for _, objects := range []int{s.fewObjects, s.manyObjects} {
		for ; stored < objects; stored++ {
			requested{x.node, stored}.create()
		}
		s.settle()
		name := fmt.Sprintf("minilet (%d objects)", objects)
		for range s.crowds {
			s.writes(x, name, stored, targets)
			began := time.Now()
			for _, kind := range requestedKinds {
				node.Get[json.RawMessage](x.node, kind.collection)
			}
			s.recordAgainst(measure{name: "Time to list, per object", unit: "µs"}, name, 1000*milliseconds(time.Since(began))/float64(objects), targets...)
		}
		targets = []Target{{1.5, name}}
	}
}

// writes makes, changes and deletes some more objects. The agent's CPU time also has what its controllers do about them.
func (s *suite) writes(x *subject, subject string, first int, targets []Target) {
	count, cpu := s.fewObjects/5, x.agent.cpuTime(s.t)
	verbs := []struct {
		name string
		do   func(requested)
	}{{"create", requested.create}, {"patch", requested.patch}, {"delete", requested.delete}}
	for _, verb := range verbs {
		began := time.Now()
		for i := range count {
			verb.do(requested{x.node, first + i})
		}
		s.recordAgainst(measure{name: "Time to " + verb.name + " an object", unit: "ms"}, subject, milliseconds(time.Since(began))/float64(count), targets...)
	}
	time.Sleep(s.window / 5) // for the controllers to finish
	s.recordAgainst(measure{name: "Agent's CPU time, per write", unit: "ms"}, subject, milliseconds(x.agent.cpuTime(s.t)-cpu)/float64(count*len(verbs)), targets...)
}
