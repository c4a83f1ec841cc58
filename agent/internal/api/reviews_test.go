package api

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/agent/internal/auth"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestReviewsAnswerOrSayWhatIsWrong(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	s := store.New(log, "box")
	access := auth.New(auth.Config{Store: s, StateDir: t.TempDir(), Log: log})
	h := access.Trust(NewHandler(Config{Store: s, Node: &fake.Node{}, Log: log, Access: access}))

	var binary bytes.Buffer
	question := &authorizationv1.SelfSubjectAccessReview{}
	question.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "list", Resource: "pods"}
	must(t, protobuf.NewSerializer(runtime.NewScheme(), runtime.NewScheme()).Encode(question, &binary))

	const (
		who, may     = "/apis/authentication.k8s.io/v1/", "/apis/authorization.k8s.io/v1/"
		self, others = may + "selfsubjectaccessreviews", may + "subjectaccessreviews"
		local        = may + "namespaces/a/localsubjectaccessreviews"
		token        = "/api/v1/namespaces/default/serviceaccounts/default/token"
		viewerOfA    = `{"metadata":{"name":"v"},"roleRef":{"kind":"ClusterRole","name":"view"},"subjects":[{"kind":"Group","name":"ops"}]}`
		podsInA      = `"resourceAttributes":{"verb":"list","resource":"pods","namespace":"a"}`
		podsAnyway   = `"resourceAttributes":{"verb":"list","resource":"pods"}`
	)
	for _, c := range []struct {
		as, path, body string
		code           int
		want           string
	}{
		{"", "/api/v1/namespaces", `{"metadata":{"name":"a"}}`, 201, ""},
		{"", "/apis/rbac.authorization.k8s.io/v1/namespaces/a/rolebindings", viewerOfA, 201, ""},
		{"", who + "selfsubjectreviews", `{}`, 201, `"username":"admin","groups":["system:masters"`},
		{"", self, binary.String(), 201, `"allowed":true`},
		{"ann", self, binary.String(), 201, `"allowed":false`},
		{"ann", self, `{"spec":{` + podsAnyway + `},"status":{"allowed":true}}`, 201, `"allowed":false`},
		{"ann", self, `{"spec":{"nonResourceAttributes":{"verb":"get","path":"/version"}}}`, 201, `"allowed":true`},
		{"ann", self, `{}`, 422, "exactly one of"},
		{"ann", may + "selfsubjectrulesreviews", `{"spec":{"namespace":"a"}}`, 201, `"resources":["selfsubjectreviews"]`},
		{"ann", may + "selfsubjectrulesreviews", `{}`, 400, "no namespace"},
		{"ann", others, `{"spec":{"user":"bob",` + podsInA + `}}`, 403, "cannot create"},
		{"", others, `{"spec":{"groups":["ops"],` + podsInA + `}}`, 201, `allowed by RoleBinding \"v/a\" of ClusterRole \"view\"`},
		{"", others, `{"spec":{"groups":["ops"],` + podsAnyway + `}}`, 201, `"allowed":false`},
		{"", others, `{"spec":{` + podsInA + `}}`, 422, "user or group"},
		{"", others, `{"apiVersion":"v1","kind":"Pod"}`, 400, "not a SubjectAccessReview"},
		{"", local, `{"spec":{"groups":["ops"],` + podsInA + `}}`, 201, `"allowed":true`},
		{"", local, `{"spec":{"groups":["ops"],` + podsAnyway + `}}`, 422, "must match"},
		{"", local, `{"spec":{"user":"ann","nonResourceAttributes":{}}}`, 422, "disallowed"},
		{"", who + "tokenreviews", `{}`, 400, "token is required"},
		{"", who + "tokenreviews", `{"spec":{"token":"a"},"status":{"authenticated":true}}`, 201, `"status":{"user":{},"error":"invalid bearer token`},
		{"", who + "tokenreviews", `spec: {token: [hush`, 400, `"the body is not a valid TokenReview"`},
		{"", token, `{}`, 201, `"expirationSeconds":3600,"boundObjectRef":null},"status":{"token":"ey`},
		{"", token + "?dryRun=All", `{}`, 201, `"token":""`},
		{"", token, `{"metadata":{"name":"other"}}`, 400, "another account"},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodPost, c.path, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set("Impersonate-User", c.as)
		if h.ServeHTTP(response, request); response.Code != c.code || !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%s %q as %q: got %d %s, want %d with %s", c.path, c.body, c.as, response.Code, response.Body, c.code, c.want)
		}
	}
}
