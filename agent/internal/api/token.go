package api

import (
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/auth"
)

// accountActions has serviceaccounts/token, which `kubectl create token` posts to.
func accountActions(access *auth.Access) actions {
	kind := authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")
	serve := func(w http.ResponseWriter, r *http.Request, account *v1.ServiceAccount) error {
		var request authenticationv1.TokenRequest
		if err := readQuestion(r, kind, &request); err != nil {
			return err
		}
		if request.Name != "" && request.Name != account.Name || request.Namespace != "" && request.Namespace != account.Namespace {
			return badRequest("the TokenRequest names another account than the URL")
		}
		if err := access.RequestToken(account.Namespace, account.Name, &request, r.URL.Query().Has("dryRun")); err != nil {
			return err
		}
		request.ObjectMeta = metav1.ObjectMeta{Namespace: account.Namespace, Name: account.Name, CreationTimestamp: metav1.Now()}
		respond(w, http.StatusCreated, &request)
		return nil
	}
	return actions{subresources: []subresource{{name: "token", kind: kind, methods: []string{http.MethodPost}, serve: typed(serve)}}}
}
