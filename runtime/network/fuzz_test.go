package network

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// FuzzResolver checks that what a pod gets of any resolv.conf is within the limits, and means what it says.
func FuzzResolver(f *testing.F) {
	f.Add([]byte("\ufeffnameserver 192.0.2.1 # a\r\ndomain a.\nsearch b. . c\noptions ndots:1 ndots:2;x\n"))
	path := filepath.Join(f.TempDir(), "resolv.conf")
	read := func(t *testing.T, content []byte) resolver {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		r, err := readResolver(path)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		host := read(t, content)
		written := host.format()
		pod := read(t, written)
		if len(pod.nameservers) != min(len(host.nameservers), maxNameservers) || len(pod.searches) > maxSearches ||
			len(pod.options) != len(host.options) || bytes.Count(written, []byte("\n")) > maxNameservers+2 {
			t.Errorf("%q became %q", content, written)
		}
	})
}
