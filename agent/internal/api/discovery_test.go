package api

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/kube-openapi/pkg/spec3"
)

func getDocument[T any](a *testAgent, path string, headers ...string) (document T) {
	a.t.Helper()
	code, body := a.open(http.MethodGet, path, "", headers...)
	if err := json.NewDecoder(body).Decode(&document); code != http.StatusOK || err != nil {
		a.t.Fatalf("GET %s: %d, %v", path, code, err)
	}
	return document
}

func TestAggregatedDiscoveryHasWhatEachGroupLists(t *testing.T) {
	a := newAgent(t)
	groups := getDocument[discoveryv2.APIGroupDiscoveryList](a, "/api", "Accept", aggregatedType).Items
	groups = append(groups, getDocument[discoveryv2.APIGroupDiscoveryList](a, "/apis", "Accept", aggregatedType).Items...)
	if plain := getDocument[metav1.APIGroupList](a, "/apis").Groups; len(groups) != len(plain)+1 {
		t.Fatalf("%d groups, of %d and the core", len(groups), len(plain))
	}
	for _, group := range groups {
		for _, version := range group.Versions {
			var got, want []string
			for _, r := range version.Resources {
				got = append(got, r.Resource+r.ResponseKind.Kind+strings.Join(r.Verbs, ""))
				for _, sub := range r.Subresources {
					got = append(got, r.Resource+"/"+sub.Subresource+sub.ResponseKind.Kind+strings.Join(sub.Verbs, ""))
				}
			}
			for _, r := range getDocument[metav1.APIResourceList](a, pathOf(schema.GroupVersion{Group: group.Name, Version: version.Version})).APIResources {
				want = append(want, r.Name+r.Kind+strings.Join(r.Verbs, ""))
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Errorf("%s/%s: got %v, want %v", group.Name, version.Version, got, want)
			}
		}
	}
}

func TestNewestVersionOfAGroupIsPreferred(t *testing.T) {
	groups := apiGroups(groupVersions([]servedKind{clusterOnly{group: "metrics.k8s.io"}, clusterOnly{group: "b"}, resourceMetrics{}}))
	i := slices.IndexFunc(groups, func(g metav1.APIGroup) bool { return g.Name == "metrics.k8s.io" })
	if len(groups) != 2 || len(groups[i].Versions) != 2 || groups[i].PreferredVersion.Version != "v1" {
		t.Errorf("got %v", groups)
	}
}

type openAPIIndex struct {
	Paths map[string]struct{ ServerRelativeURL string }
}

func TestOpenAPIDocumentsAreWholeAndCacheable(t *testing.T) {
	a := newAgent(t)
	index, references := getDocument[openAPIIndex](a, "/openapi/v3").Paths, 0
	for group, location := range index {
		_, body := a.open(http.MethodGet, location.ServerRelativeURL, "")
		text, err := io.ReadAll(body)
		must(t, err)
		var document spec3.OpenAPI
		must(t, json.Unmarshal(text, &document))
		for _, ref := range regexp.MustCompile(`"#/components/schemas/([^"]+)"`).FindAllSubmatch(text, -1) {
			if references++; document.Components.Schemas[string(ref[1])] == nil {
				t.Errorf("%s lacks %s", group, ref[1])
			}
		}
		path, hash, _ := strings.Cut(location.ServerRelativeURL, "?hash=")
		a.expectHTTP(http.MethodGet, path, "", http.StatusNotModified, "", "If-None-Match", `"`+hash+`"`)
		a.expectHTTP(http.MethodGet, path, "", http.StatusOK, `"openapi":"3.0.0"`, "If-None-Match", `"older"`)
	}
	if references == 0 {
		t.Errorf("no schemas in %v", index)
	}
}

// kubectl apply makes its patch in this way.
func TestOpenAPIGivesMergeKeysAndDescriptions(t *testing.T) {
	schemas := getDocument[spec3.OpenAPI](newAgent(t), "/openapi/v3/api/v1").Components.Schemas
	lookup := strategicpatch.PatchMetaFromOpenAPIV3{SchemaList: schemas, Schema: schemas["io.k8s.api.core.v1.Pod"]}
	old, applied := []byte(`{"spec":{"containers":[{"name":"a"},{"name":"b"}]}}`), []byte(`{"spec":{"containers":[{"name":"a"}]}}`)
	patch, err := strategicpatch.CreateThreeWayMergePatch(old, applied, old, lookup, true)
	if must(t, err); !strings.Contains(string(patch), `{"$patch":"delete","name":"b"}`) {
		t.Errorf("got the patch %s", patch)
	}
	policy := schemas["io.k8s.api.core.v1.PodSpec"].Properties["restartPolicy"]
	if !strings.HasPrefix(policy.Description, "Restart policy for all containers within the pod. One of") || len(policy.Enum) != 3 {
		t.Errorf("restartPolicy is %q, one of %v", policy.Description, policy.Enum)
	}
}
