package podenv

import (
	"regexp"
	"strings"
	"testing"
)

// FuzzExpand compares expand with the same rules as a regular expression.
func FuzzExpand(f *testing.F) {
	for _, seed := range []string{"$(A)-$$(A)-$(B)", "$($(A))$", "$(A$$", "$x$()$(EMPTY)"} {
		f.Add(seed, "$(A)")
	}
	reference := regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	f.Fuzz(func(t *testing.T, text, value string) {
		values := map[string]string{"A": value, "EMPTY": ""}
		want := reference.ReplaceAllStringFunc(text, func(match string) string {
			if match == "$$" {
				return "$"
			}
			if value, defined := values[match[2:len(match)-1]]; defined {
				return value
			}
			return match
		})
		got, _ := expand(text, values)
		if cutShort := len(got) > maxStringLength && strings.HasPrefix(want, got); got != want && !cutShort {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	})
}
