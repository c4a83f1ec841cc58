package api

import (
	"net/http"
	"runtime"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// The release of Kubernetes whose types are served: that of k8s.io/api in go.mod.
const kubernetesMinor, kubernetesPatch = "37", "2"

// versionInfo is Kubernetes' /version, by which clients choose their features, and minilet's own version beside it.
type versionInfo struct {
	version.Info
	MiniletVersion string `json:"miniletVersion"`
}

// routeDiscovery serves the documents from which clients learn what there is. Each group has one version.
func routeDiscovery(mux *http.ServeMux, served []servedKind, miniletVersion string) {
	routeDocument(mux, "/version", versionInfo{
		Info: version.Info{
			Major: "1", Minor: kubernetesMinor, GitVersion: "v1." + kubernetesMinor + "." + kubernetesPatch + "+minilet",
			GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
		},
		MiniletVersion: miniletVersion,
	})
	routeDocument(mux, "/api", metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})

	groups := metav1.APIGroupList{TypeMeta: discoveryType("APIGroupList")}
	resources := map[schema.GroupVersion][]metav1.APIResource{}
	for _, k := range served {
		gv := k.groupVersion()
		if resources[gv] == nil && gv.Group != "" {
			only := metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version}
			group := metav1.APIGroup{Name: gv.Group, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only}
			groups.Groups = append(groups.Groups, group)
			group.TypeMeta = discoveryType("APIGroup")
			routeDocument(mux, "/apis/"+gv.Group, group)
		}
		resources[gv] = append(resources[gv], k.resources()...)
	}
	routeDocument(mux, "/apis", groups)
	for gv, list := range resources {
		routeDocument(mux, pathOf(gv), metav1.APIResourceList{TypeMeta: discoveryType("APIResourceList"), GroupVersion: gv.String(), APIResources: list})
	}
	routeOpenAPI(mux, resources)
}

// routeOpenAPI serves just enough OpenAPI to tell kubectl that the server validates. Without it `kubectl apply`
// fails on its own side, and never hears which file to edit.
func routeOpenAPI(mux *http.ServeMux, resources map[schema.GroupVersion][]metav1.APIResource) {
	type (
		location struct {
			URL string `json:"serverRelativeURL"`
		}
		parameter struct {
			Name string `json:"name"`
			In   string `json:"in"`
		}
		operation struct {
			Kind        metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
			Parameters  []parameter             `json:"parameters"`
			RequestBody struct{}                `json:"requestBody"`
		}
		pathItem struct {
			Patch operation `json:"patch"`
		}
		document struct {
			OpenAPI    string              `json:"openapi"`
			Paths      map[string]pathItem `json:"paths"`
			Components struct{}            `json:"components"`
		}
	)
	index := map[string]location{}
	for gv, list := range resources {
		paths := map[string]pathItem{}
		for _, resource := range list {
			paths[pathOf(gv)+"/"+resource.Name] = pathItem{operation{
				Kind:       metav1.GroupVersionKind(gv.WithKind(resource.Kind)),
				Parameters: []parameter{{Name: "fieldValidation", In: "query"}},
			}}
		}
		url := "/openapi/v3" + pathOf(gv)
		routeDocument(mux, url, document{OpenAPI: "3.0.0", Paths: paths})
		index[strings.TrimPrefix(pathOf(gv), "/")] = location{url}
	}
	routeDocument(mux, "/openapi/v3", map[string]map[string]location{"paths": index})
}

func routeDocument[T any](mux *http.ServeMux, path string, document T) {
	serve := func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, document) }
	mux.HandleFunc("GET "+path, serve)
	mux.HandleFunc("GET "+path+"/{$}", serve) // the Python client's spelling
}

func discoveryType(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func pathOf(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}
