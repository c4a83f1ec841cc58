package api

import (
	"cmp"
	"net/http"
	"runtime"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/minilet/minilet/agent/internal/openapi"
)

// The release of Kubernetes whose types are served: that of k8s.io/api in go.mod.
const kubernetesMinor, kubernetesPatch = "37", "2"

// versionInfo is Kubernetes' /version, by which clients choose their features, and minilet's own version beside it.
type versionInfo struct {
	version.Info
	MiniletVersion string `json:"miniletVersion"`
}

// routeDiscovery serves the documents from which clients learn what there is.
func routeDiscovery(mux *http.ServeMux, served []servedKind, miniletVersion string) {
	const release = "v1." + kubernetesMinor + "." + kubernetesPatch
	routeDocument(mux, "/version", versionInfo{
		Info: version.Info{
			// After a "-" the name would make a pre-release, which a chart's kubeVersion such as ">=1.25" refuses.
			Major: "1", Minor: kubernetesMinor, GitVersion: release + "+minilet",
			GoVersion: runtime.Version(), Compiler: runtime.Compiler, Platform: runtime.GOOS + "/" + runtime.GOARCH,
		},
		MiniletVersion: miniletVersion,
	})
	for _, k := range clusterOnlyKinds() {
		k.route(mux)
		served = append(served, k)
	}
	versions := groupVersions(served)
	var core, named []openapi.Group
	for _, v := range versions {
		routeDocument(mux, v.Path, metav1.APIResourceList{TypeMeta: discoveryType("APIResourceList"), GroupVersion: v.String(), APIResources: v.Resources})
		if v.Group == "" {
			core = append(core, v)
		} else {
			named = append(named, v)
		}
	}
	groups := metav1.APIGroupList{TypeMeta: discoveryType("APIGroupList"), Groups: apiGroups(named)}
	for _, group := range groups.Groups {
		group.TypeMeta = discoveryType("APIGroup")
		routeDocument(mux, "/apis/"+group.Name, group)
	}
	routeRoot(mux, "/api", metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}}, core)
	routeRoot(mux, "/apis", groups, named)
	openapi.Route(mux, release, versions)
}

// groupVersions keeps the groups in the order of their kinds, with each group's preferred version first.
func groupVersions(served []servedKind) (versions []openapi.Group) {
	rank := map[string]int{}
	for _, k := range served {
		gv := k.groupVersion()
		i := slices.IndexFunc(versions, func(v openapi.Group) bool { return v.GroupVersion == gv })
		if i < 0 {
			i, versions = len(versions), append(versions, openapi.Group{GroupVersion: gv, Path: pathOf(gv)})
			rank[gv.Group] = i
		}
		versions[i].Resources = append(versions[i].Resources, k.resources()...)
	}
	slices.SortFunc(versions, func(a, b openapi.Group) int {
		return cmp.Or(cmp.Compare(rank[a.Group], rank[b.Group]), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
	return versions
}

func apiGroups(versions []openapi.Group) (groups []metav1.APIGroup) {
	for i, v := range versions {
		listed := metav1.GroupVersionForDiscovery{GroupVersion: v.String(), Version: v.Version}
		if i == 0 || v.Group != versions[i-1].Group {
			groups = append(groups, metav1.APIGroup{Name: v.Group, PreferredVersion: listed})
		}
		last := &groups[len(groups)-1]
		last.Versions = append(last.Versions, listed)
	}
	return groups
}

func routeDocument[T any](mux *http.ServeMux, path string, document T) {
	routeGet(mux, path, func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, document) })
}

func routeGet(mux *http.ServeMux, path string, serve http.HandlerFunc) {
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
