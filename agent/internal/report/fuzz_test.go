package report

import (
	"net/http"
	"testing"
	"time"
)

// FuzzRetryAfter checks that no answer can shorten the back-off, to which its wait is added.
func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"120", "99999999999999999999", "-1", "Fri, 31 Dec 9999 23:59:59 GMT"} {
		f.Add(seed, "Mon, 01 Jan 0001 00:00:00 GMT")
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		if wait := retryAfter(http.Header{"Retry-After": {value}, "Date": {date}}, time.Unix(2e9, 0)); wait < 0 {
			t.Errorf("%q at %q is %v", value, date, wait)
		}
	})
}
