//go:build cluster

package cluster

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/test/testhost"
)

// apiCall is one request. Its media type is JSON unless it says otherwise.
type apiCall struct{ method, path, mediaType, body string }

type answer struct {
	code          int
	body          document
	fieldWarnings []string // about unknown and duplicate fields
}

// apiPeer is one of the two servers.
type apiPeer struct {
	t      *testing.T
	client *http.Client
	url    string
}

func (p apiPeer) send(c apiCall) (a answer) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), testhost.Patience)
	defer cancel()
	request := must(http.NewRequestWithContext(ctx, c.method, p.url+c.path, strings.NewReader(c.body)))
	request.Header.Set("Content-Type", cmp.Or(c.mediaType, runtime.ContentTypeJSON))
	request.Header.Set("User-Agent", "tester")
	response, err := p.client.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err := cmp.Or(err, utiljson.Unmarshal(text, &a.body)); err != nil {
		p.t.Fatalf("%s %s%s: %s: %v: %s", c.method, p.url, c.path, response.Status, err, text)
	}
	for _, warning := range response.Header.Values("Warning") {
		if strings.Contains(warning, `"unknown field`) || strings.Contains(warning, `"duplicate field`) {
			a.fieldWarnings = append(a.fieldWarnings, warning)
		}
	}
	a.code = response.StatusCode
	return a
}

func (p apiPeer) get(path string) answer { return p.send(apiCall{method: http.MethodGet, path: path}) }

// await reads an object until it is as wanted.
func (p apiPeer) await(path string, wanted func(answer) bool) answer {
	p.t.Helper()
	for deadline := time.Now().Add(testhost.Patience); ; time.Sleep(5 * time.Millisecond) {
		if a := p.get(path); wanted(a) {
			return a
		} else if time.Now().After(deadline) {
			p.t.Fatalf("%s%s stays %s", p.url, path, toJSON(a.body))
		}
	}
}

func isGone(a answer) bool { return a.code == http.StatusNotFound }

func isThere(a answer) bool { return a.code == http.StatusOK }

// isSettled says that a server's controllers have no part of a deletion left to do.
func isSettled(a answer) bool {
	object := metadataOf(a.body)
	return isGone(a) || object.GetDeletionTimestamp() == nil || slices.Equal(object.GetFinalizers(), []string{ownFinalizer})
}

var protobufScheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(v1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, rbacv1.AddToScheme)
	return must(scheme, builder.AddToScheme(scheme))
}()

// withBody encodes an object for a call. It falls back on JSON for what protobuf cannot say.
func (c apiCall) withBody(mediaType string, object document) apiCall {
	c.body = toJSON(object)
	switch mediaType {
	case runtime.ContentTypeYAML:
		c.mediaType, c.body = mediaType, string(must(yaml.Marshal(object)))
	case runtime.ContentTypeProtobuf:
		var encoded bytes.Buffer
		typed, err := protobufScheme.New(metadataOf(object).GroupVersionKind())
		if err == nil && utiljson.Unmarshal([]byte(c.body), typed) == nil && protobuf.NewSerializer(nil, nil).Encode(typed, &encoded) == nil {
			c.mediaType, c.body = mediaType, encoded.String()
		}
	}
	return c
}
