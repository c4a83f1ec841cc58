//go:build cluster

package cluster

import (
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// oddRequests are those that no edit of a sample leads to.
func (c *comparison) oddRequests() {
	const all, one = "/api/v1/namespaces/odd/configmaps", "/api/v1/namespaces/odd/configmaps/one"
	c.makeNamespace("odd")
	c.expect(http.StatusCreated, post(all, "{metadata: {name: one}, data: {key: value}}"))
	c.expect(http.StatusCreated, post(all, "{metadata: {name: fixed}, data: {key: value}, immutable: true}"))
	c.expect(http.StatusCreated, post("/api/v1/namespaces/odd/limitranges", "{metadata: {name: empty}, spec: {limits: [{type: Pod, min: {}}]}}"))
	c.expect(http.StatusCreated, post("/api/v1/namespaces/odd/secrets", "{metadata: {name: fixed}, stringData: {key: value}, immutable: true}"))
	patch := func(path, mediaType, body string) apiCall { return apiCall{http.MethodPatch, path, mediaType, body} }
	for _, call := range []apiCall{
		post("/api/v1/namespaces/missing/configmaps", "{metadata: {name: two}}"),
		post("/api/v1/configmaps", "{metadata: {name: two, namespace: odd}}"),
		post(one, "{metadata: {name: one}}"),
		post(all, "{metadata: {name: two, namespace: default}}"),
		post(all, "{metadata: {name: two, resourceVersion: '5'}}"),
		post(all, "{apiVersion: v1, kind: Secret, metadata: {name: two}}"),
		post(all, "{metadata: {name: two}, data: {key: 1}}"),
		post(all, "{metadata: {name: two}, data: {'a key': value}}"),
		post(all, "{metadata: {name: two}, data: {key: a}, binaryData: {key: YQ==}}"),
		post(all, "{metadata: {name: two}, data: {key: "+strings.Repeat("a", 1<<20+1)+"}}"),
		post(all, "{metadata: {name: two, finalizers: [unqualified]}}"),
		post(all, "{metadata: {name: two, finalizers: [orphan, foregroundDeletion]}}"),
		post(all, "{metadata: {name: two, ownerReferences: [{kind: ConfigMap, name: one}]}}"),
		post(all, "{metadata: {generateName: Capital-}}"),
		post(all+"?dryRun=All", "{metadata: {name: two, uid: mine, generation: 7, deletionTimestamp: '2025-01-02T03:04:05Z'}}"),
		post(all+"?dryRun=Some", "{metadata: {name: two}}"),
		post(all+"?fieldValidation=Loose", "{metadata: {name: two}}"),
		{http.MethodPost, all, "text/plain", "text"},
		{http.MethodPost, all, "", "{"},
		{http.MethodPost, all, "", ""},
		{http.MethodPost, all, runtime.ContentTypeProtobuf, "not protobuf"},
		{http.MethodPost, all, "", strings.Repeat(" ", 3<<20+1)},
		{http.MethodPost, all + "?dryRun=All", "", `{"metadata":{"name":"two"},"data":{"a":"1"},"data":{"a":"2"}}`},
		{http.MethodPost, all + "?fieldValidation=Strict", runtime.ContentTypeYAML, "metadata: {name: two}\ndata: {a: b, a: c}"},
		{http.MethodPut, one, "", `{"metadata":{"name":"two"}}`},
		{http.MethodPut, one, "", `{"metadata":{"name":"one","uid":"another"}}`},
		{http.MethodPut, all, "", `{"metadata":{"name":"one"}}`},
		patch(one, runtime.ContentTypeJSON, `{}`),
		patch(one, mergePatchType, `[]`),
		patch(one, mergePatchType, `{"metadata":{"name":"two"}}`),
		patch(one, mergePatchType, `{"metadata":{"uid":"another"}}`),
		patch(one, mergePatchType, `{"metadata":{"deletionTimestamp":"2025-01-02T03:04:05Z"}}`),
		patch(one, mergePatchType, `{"data":{"key":1}}`),
		patch(one+"?force=true", mergePatchType, `{}`),
		patch(one, jsonPatchType, `{}`),
		patch(one, jsonPatchType, `[{"op":"test","path":"/data/key","value":"other"}]`),
		patch(one, jsonPatchType, `[{"op":"copy","from":"/data/key","path":"/data/copy"},{"op":"move","from":"/data/key","path":"/data/moved"}]`),
		patch(one, strategicPatchType, `{"data":{"$patch":"replace","only":"this"}}`),
		patch(one, strategicPatchType, `{"data":{"$patch":"unknown"}}`),
		patch(one, applyType, `{apiVersion: v1, kind: ConfigMap}`),
		patch(one+"?fieldManager=alice", applyType, `{data: {key: value}}`),
		patch(one+"?fieldManager=alice", applyType, `{apiVersion: v1, kind: ConfigMap, metadata: {managedFields: [{manager: bob}]}}`),
		patch(one, mergePatchType, `{"metadata":{"managedFields":[{}]}}`),
		patch(one+"?fieldManager=alice", applyType, `{apiVersion: v1, kind: ConfigMap, metadata: {name: one}, data: {only: that}}`),
		patch(all+"/fixed", mergePatchType, `{"data":{"key":"other"}}`),
		patch(all+"/fixed", mergePatchType, `{"immutable":false}`),
		patch(all+"/fixed", mergePatchType, `{"metadata":{"labels":{"may":"change"}}}`),
		patch("/api/v1/namespaces/odd/secrets/fixed", mergePatchType, `{"stringData":{"key":"other"}}`),
		patch("/api/v1/namespaces/odd/limitranges/empty?fieldManager=labeller", mergePatchType, `{"metadata":{"labels":{"only":"this"}}}`),
		{http.MethodDelete, one + "?propagationPolicy=Sideways", "", ""},
		{http.MethodDelete, one, "", `{"propagationPolicy":"Orphan","orphanDependents":true}`},
		{http.MethodDelete, one, "", `{"preconditions":{"uid":"another"}}`},
		{http.MethodDelete, all + "?labelSelector=%3D", "", ""},
		{http.MethodDelete, "/api/v1/namespaces/default", "", ""},
		{http.MethodDelete, "/api/v1/namespaces", "", ""},
	} {
		c.call(fmt.Sprintf("%s %s %s %.100s", call.method, call.path, call.mediaType, call.body), call)
	}
}

// eventsGroup writes an event as client-go's newer recorder does, and reads it in both groups.
func (c *comparison) eventsGroup() {
	const all = "/apis/events.k8s.io/v1/namespaces/recorded/events"
	c.makeNamespace("recorded")
	c.expect(http.StatusCreated, post(all, `{metadata: {name: one}, eventTime: "2025-01-02T03:04:05.000006Z", type: Normal, action: Elect, reason: Elected,
  note: text, reportingController: example.test/app, reportingInstance: first, regarding: {kind: Pod, namespace: recorded, name: web}}`))
	c.expect(http.StatusOK, apiCall{http.MethodPatch, all + "/one", strategicPatchType, `{"series":{"count":2,"lastObservedTime":"2025-01-02T03:04:06.000006Z"}}`})
	c.expect(http.StatusOK, apiCall{method: http.MethodGet, path: "/api/v1/namespaces/recorded/events/one"})
	c.expect(http.StatusOK, apiCall{method: http.MethodGet, path: all})
	c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: all + "/one"})
}

// dependents deletes an owner under each policy. Its dependent is held by a finalizer, so that the order shows.
func (c *comparison) dependents() {
	const all = "/api/v1/namespaces/owners/configmaps"
	c.makeNamespace("owners")
	isMarked := func(a answer) bool { return metadataOf(a.body).GetDeletionTimestamp() != nil }
	for _, policy := range []string{"Background", "Foreground", "Orphan"} {
		owner, dependent := strings.ToLower(policy), strings.ToLower(policy)+"-dependent"
		c.expect(http.StatusCreated, post(all, "{metadata: {name: "+owner+"}}"))
		for _, p := range []apiPeer{c.theirs, c.ours} {
			p.send(post(all, fmt.Sprintf("{metadata: {name: %s, finalizers: [%s], ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %q, blockOwnerDeletion: true}]}}",
				dependent, ownFinalizer, owner, metadataOf(p.get(all+"/"+owner).body).GetUID())))
			// Kubernetes' collector must have heard of the dependent. It hears of ConfigMaps in order, and deletes this one.
			p.send(post(all, "{metadata: {name: stray, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: missing, uid: missing}]}}"))
			p.await(all+"/stray", isGone)
		}
		owner, dependent = all+"/"+owner, all+"/"+dependent
		c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: owner + "?propagationPolicy=" + policy})
		if policy == "Orphan" {
			c.await(policy+" owner", owner, isGone)
			c.await(policy+" dependent", dependent, isThere)
			continue
		}
		c.await(policy+" dependent", dependent, isMarked)
		c.call("while the dependent is held", apiCall{method: http.MethodGet, path: owner})
		c.call("a new finalizer", apiCall{http.MethodPatch, dependent, strategicPatchType, `{"metadata":{"finalizers":["example.test/late"]}}`})
		c.expect(http.StatusOK, apiCall{http.MethodPatch, dependent, mergePatchType, `{"metadata":{"finalizers":null}}`})
		c.await(policy+" dependent", dependent, isGone)
		c.await(policy+" owner", owner, isGone)
	}
}

func (c *comparison) namespaceDeletion() {
	const namespace = "/api/v1/namespaces/doomed"
	c.makeNamespace("doomed")
	c.expect(http.StatusCreated, post(namespace+"/configmaps", "{metadata: {name: held, finalizers: ["+ownFinalizer+"]}}"))
	c.expect(http.StatusCreated, post(namespace+"/secrets", "{metadata: {name: plain}}"))
	c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: namespace})
	c.await("its Secret", namespace+"/secrets/plain", isGone)
	c.expect(http.StatusForbidden, post(namespace+"/configmaps", "{metadata: {name: late}}"))
	c.expect(http.StatusConflict, post("/api/v1/namespaces", "{metadata: {name: doomed}}"))
	c.await("its held ConfigMap", namespace+"/configmaps/held", func(a answer) bool { return metadataOf(a.body).GetDeletionTimestamp() != nil })
	c.expect(http.StatusOK, apiCall{method: http.MethodDelete, path: namespace})
	c.expect(http.StatusOK, apiCall{http.MethodPatch, namespace + "/configmaps/held", mergePatchType, `{"metadata":{"finalizers":null}}`})
	c.await("in the end", namespace, isGone)
}
