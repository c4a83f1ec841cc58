package api

import (
	"net/http"
	"testing"
)

func TestWhatWentWithItsNamespaceCanStillBeDeletedOnce(t *testing.T) {
	a := newAgent(t)
	go a.Collect(t.Context())
	const namespaces, shop, maps = "/api/v1/namespaces", "/api/v1/namespaces/shop", "/api/v1/namespaces/shop/configmaps"
	create := func(collection, name string) {
		a.expectHTTP(http.MethodPost, collection, `{"metadata":{"name":"`+name+`"}}`, http.StatusCreated, name, "Content-Type", "application/json")
	}
	create(namespaces, "shop")
	create(maps, "first")
	create(maps, "second")
	a.expectHTTP(http.MethodDelete, shop, "", http.StatusOK, "Terminating")

	a.expectHTTP(http.MethodGet, maps+"/first", "", http.StatusNotFound, "NotFound")
	a.expectHTTP(http.MethodDelete, maps+"/first?dryRun=All", "", http.StatusOK, "Success")
	a.expectHTTP(http.MethodDelete, maps+"/first", "", http.StatusOK, "Success")
	a.expectHTTP(http.MethodDelete, maps+"/first", "", http.StatusNotFound, "NotFound")
	a.expectHTTP(http.MethodDelete, maps+"/never", "", http.StatusNotFound, "NotFound")

	changed := make(chan struct{}, 1)
	go a.Namespaces.Notify(t.Context(), changed)
	for _, exists := a.Namespaces.Get("", "shop"); exists; _, exists = a.Namespaces.Get("", "shop") {
		receive(t, changed)
	}
	create(namespaces, "shop")
	a.expectHTTP(http.MethodDelete, maps+"/second", "", http.StatusNotFound, "NotFound")
}
