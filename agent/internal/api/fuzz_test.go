package api

import (
	"net/http"
	"net/url"
	"testing"
)

// FuzzAccept checks that a form which the server has is found after any offers, and never displaces an earlier one.
func FuzzAccept(f *testing.F) {
	for _, seed := range []string{"application/json;as=Table;v=v1;g=meta.k8s.io", `text/html;q="a,b"`, "application/*;as=Other, */*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, offers string) {
		choose := func(accept string) (view, error) {
			return viewOf(&http.Request{URL: new(url.URL), Header: http.Header{"Accept": {accept}}})
		}
		alone, errAlone := choose(offers)
		if got, err := choose(offers + ",application/json"); err != nil || errAlone == nil && got != alone {
			t.Errorf("%q gives %+v, and with JSON after it %+v, %v", offers, alone, got, err)
		}
	})
}
