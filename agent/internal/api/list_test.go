package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/agenttest/fake"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

const configMapsPath = "/api/v1/namespaces/default/configmaps"

// withConfigMaps returns the API of a node with ConfigMaps that each fill a part of a list.
func withConfigMaps(t *testing.T, count int) http.Handler {
	a := &testAgent{Store: store.New(slog.New(slog.DiscardHandler), "box"), node: &fake.Node{}}
	var objects []store.Object
	for i := range count {
		objects = append(objects, &v1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("c", i)}, Data: map[string]string{"a": strings.Repeat("x", listPartBytes)},
		})
	}
	storetest.Declare(t, a.Store, objects...)
	return limit(a.handler(), func(context.Context) string { return "a" })
}

type partRecorder struct {
	*httptest.ResponseRecorder
	largest int
}

func (r *partRecorder) Write(part []byte) (int, error) {
	r.largest = max(r.largest, len(part))
	return r.ResponseRecorder.Write(part)
}

func TestListIsWholeThoughItIsSentInParts(t *testing.T) {
	t.Parallel()
	for _, count := range []int{0, 1, 10} {
		h := withConfigMaps(t, count)
		for accept, kind := range map[string]string{"application/json": "ConfigMapList", "application/json;as=Table;v=v1;g=meta.k8s.io": "Table"} {
			w, r := &partRecorder{ResponseRecorder: httptest.NewRecorder()}, httptest.NewRequestWithContext(t.Context(), http.MethodGet, configMapsPath+"?includeObject=Object", nil)
			r.Header.Set("Accept", accept)
			h.ServeHTTP(w, r)
			var got struct {
				Kind  string
				Items []v1.ConfigMap
				Rows  []struct{ Object v1.ConfigMap }
			}
			must(t, json.Unmarshal(w.Body.Bytes(), &got))
			for _, row := range got.Rows {
				got.Items = append(got.Items, row.Object)
			}
			if got.Kind != kind || len(got.Items) != count || w.largest > 2*listPartBytes {
				t.Errorf("got a %s of %d in parts of up to %d bytes, want a %s of %d", got.Kind, len(got.Items), w.largest, kind, count)
			}
			for i, item := range got.Items {
				if item.Name != fmt.Sprint("c", i) || len(item.Data["a"]) != listPartBytes {
					t.Errorf("item %d of the %s is %s, with %d bytes", i, kind, item.Name, len(item.Data["a"]))
				}
			}
		}
	}
}

func TestLaterPartsOfAListWaitForTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working atomic.Int32
		objects := make([]store.Object, 5)
		h := limit(handler(func(w http.ResponseWriter, _ *http.Request) error {
			return writeList(w, list[store.Object]{Items: objects[:0]}, objects, func(store.Object) string {
				defer working.Add(-1)
				if count := int(working.Add(1)); count > accountShare.turns {
					t.Errorf("%d of one account's lists are encoded at once", count)
				}
				time.Sleep(time.Millisecond)
				return strings.Repeat("x", listPartBytes)
			})
		}), func(context.Context) string { return "a" })
		sizes := make(chan int)
		for range 8 {
			go func() {
				w := httptest.NewRecorder()
				h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, configMapsPath, nil))
				sizes <- w.Body.Len()
			}()
		}
		for range 8 {
			if size := <-sizes; size < len(objects)*listPartBytes {
				t.Errorf("a list has only %d bytes", size)
			}
		}
	})
}

func TestUnreadAnswerIsHungUpOnHoweverItsQuerySpellsWatch(t *testing.T) {
	for _, target := range []string{"", "?watch=fAlse", "?watch=0", "?watch=f", "?watch=1", "/c0?watch=1"} {
		synctest.Test(t, func(t *testing.T) {
			listener, h := pipeListener{conns: make(chan net.Conn), ctx: t.Context()}, withConfigMaps(t, 2)
			go func() { _ = Serve(t.Context(), listener, h) }() // it ends with the listener's error
			client, server := net.Pipe()
			listener.conns <- server
			fmt.Fprintf(client, "GET %s%s HTTP/1.1\r\nHost: a\r\n\r\n", configMapsPath, target)
			time.Sleep(stallTimeout + time.Second)
			if n, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Errorf("%q: after a minute, the client reads %d bytes (%v)", target, n, err)
			}
		})
	}
}

func TestBooleanParameterIsReadAsKubernetesDoes(t *testing.T) {
	for value, want := range map[string]bool{"": true, "1": true, "f": true, "no": true, "0": false, "false": false, "fAlse": false} {
		if got := isSet(map[string][]string{"follow": {value}}, "follow"); got != want {
			t.Errorf("%q is %t", value, got)
		}
	}
}
