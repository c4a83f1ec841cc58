package api

import (
	"encoding/json"
	"mime"
	"net/http"
	"slices"
	"strings"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/minilet/minilet/agent/internal/openapi"
)

const aggregatedType = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

// routeRoot serves /api or /apis. A client that asks for it gets every resource at once, and is spared a request for
// each group.
func routeRoot[T any](mux *http.ServeMux, path string, plain T, versions []openapi.Group) {
	routeGet(mux, path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Accept")
		if !acceptsAggregated(r) {
			respond(w, http.StatusOK, plain)
			return
		}
		w.Header().Set("Content-Type", aggregatedType)
		_ = json.NewEncoder(w).Encode(aggregate(versions)) // fails only when the client has gone
	})
}

func acceptsAggregated(r *http.Request) bool {
	for offer := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		mediaType, params, err := mime.ParseMediaType(offer)
		if err == nil && mediaType == runtime.ContentTypeJSON && params["as"] == "APIGroupDiscoveryList" && params["v"] == "v2" {
			return true
		}
	}
	return false
}

func aggregate(versions []openapi.Group) discoveryv2.APIGroupDiscoveryList {
	list := discoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{APIVersion: "apidiscovery.k8s.io/v2", Kind: "APIGroupDiscoveryList"}}
	for i, v := range versions {
		if i == 0 || v.Group != versions[i-1].Group {
			list.Items = append(list.Items, discoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: v.Group}})
		}
		group := &list.Items[len(list.Items)-1]
		group.Versions = append(group.Versions, discoveryv2.APIVersionDiscovery{
			Version: v.Version, Resources: nestResources(v), Freshness: discoveryv2.DiscoveryFreshnessCurrent,
		})
	}
	return list
}

// nestResources puts each subresource within its resource.
func nestResources(v openapi.Group) (nested []discoveryv2.APIResourceDiscovery) {
	for _, resource := range v.Resources {
		plural, subresource, _ := strings.Cut(resource.Name, "/")
		i := slices.IndexFunc(nested, func(r discoveryv2.APIResourceDiscovery) bool { return r.Resource == plural })
		if i < 0 {
			i, nested = len(nested), append(nested, discoveryv2.APIResourceDiscovery{Resource: plural, Scope: discoveryv2.ScopeCluster})
		}
		parent, kind := &nested[i], new(metav1.GroupVersionKind(v.KindOf(resource)))
		if resource.Namespaced {
			parent.Scope = discoveryv2.ScopeNamespace
		}
		if subresource != "" {
			parent.Subresources = append(parent.Subresources, discoveryv2.APISubresourceDiscovery{Subresource: subresource, ResponseKind: kind, Verbs: resource.Verbs})
			continue
		}
		parent.ResponseKind, parent.Verbs, parent.SingularResource = kind, resource.Verbs, resource.SingularName
		parent.ShortNames, parent.Categories = resource.ShortNames, resource.Categories
	}
	return nested
}
