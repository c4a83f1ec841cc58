package api

import (
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestWhatExtendsAControlPlaneIsEmptyAndRefused(t *testing.T) {
	a := newAgent(t)
	const advice = "join this node to a Kubernetes cluster"
	for _, served := range clusterOnlyKinds() {
		c := served.(clusterOnly)
		group := pathOf(c.groupVersion())
		collection := group + "/" + c.plural
		a.expectHTTP(http.MethodGet, group, "", http.StatusOK, `"kind":"`+c.kind+`"`)
		a.expectHTTP(http.MethodGet, "/openapi/v3"+group, "", http.StatusOK, "fieldValidation")
		a.expectHTTP(http.MethodGet, collection, "", http.StatusOK, `"items":[]`)
		a.expectHTTP(http.MethodGet, collection+"/x", "", http.StatusNotFound, "NotFound")
		a.expectHTTP(http.MethodDelete, collection+"/x", "", http.StatusNotFound, "NotFound") // so that an uninstall goes on
		a.expectHTTP(http.MethodPost, collection, "{}", http.StatusForbidden, advice)
		a.expectHTTP(http.MethodPut, collection+"/x", "{}", http.StatusForbidden, advice)
		a.expectHTTP(http.MethodPatch, collection+"/x", "{}", http.StatusForbidden, advice, "Content-Type", string(types.ApplyYAMLPatchType))
	}
	a.expectHTTP(http.MethodGet, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?watch=1&sendInitialEvents=1&timeoutSeconds=1", "", http.StatusOK, "initial-events-end")
}
