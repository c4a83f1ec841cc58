package kinds_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestARegistrationAloneTakesAKindFromItsFileToTheAPI(t *testing.T) {
	const text = `apiVersion: v1
kind: PodTemplate
metadata: {name: web}
template:
  spec:
    hostPID: true
    containers: [{name: app, image: "app:1"}]
`
	if file := readFile(t, text, admit.Policy{}); len(file.Objects) > 0 {
		t.Fatal("PodTemplate is registered already: this test needs another kind")
	}
	kinds.RegisterPodTemplate(t)

	if got := fmt.Sprint(readFile(t, text, admit.Policy{PodSecurity: "baseline"}).Errors); !strings.Contains(got, "a.yaml:5: template.spec: violates") {
		t.Errorf("the node's policy gave %s", got)
	}
	file := readFile(t, text, admit.Policy{})
	if len(file.Objects) != 1 {
		t.Fatalf("errors %v, warnings %v", file.Errors, file.Warnings)
	}
	log := slog.New(slog.DiscardHandler)
	s := store.New(log, "box")
	s.Table(kinds.Named("PodTemplate")).Put(file.Objects[0].Object)
	handler := api.NewHandler(api.Config{Store: s, Node: &fake.Node{}, Log: log})

	const table = "application/json;as=Table;v=v1;g=meta.k8s.io"
	for _, c := range []struct{ path, accept, want string }{
		{"/api/v1", "", `"shortNames":["pt"]`},
		{"/api/v1/namespaces/default/podtemplates/web", "", `"restartPolicy":"Always"`},
		{"/api/v1/podtemplates?fieldSelector=image=app:1", table, `"cells":["web","app:1"]`},
		{"/api/v1/podtemplates?fieldSelector=image=other", "", `"items":[]`},
		{"/api/v1/podtemplates?watch=1&timeoutSeconds=1", "", `{"type":"ADDED","object":{"kind":"PodTemplate"`},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		request.Header.Set("Accept", c.accept)
		if handler.ServeHTTP(withDeadlines{response}, request); !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%s lacks %s:\n%s", c.path, c.want, response.Body)
		}
	}
}

// withDeadlines lets a watch write to a recorder.
type withDeadlines struct{ *httptest.ResponseRecorder }

func (withDeadlines) SetWriteDeadline(time.Time) error { return nil }
