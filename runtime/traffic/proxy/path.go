package proxy

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

var (
	escapeSegment = strings.NewReplacer("%", "%25", "/", "%2F")
	// separators are what some server or other takes for a slash.
	separators = strings.NewReplacer("%2F", "/", `\`, "/")
)

// canonical is the spelling in which paths are compared: slashes are single, and only "%" and a "/" within a segment are escaped.
func canonical(escaped string) string {
	if escaped != "" && !strings.Contains(escaped, "%") && !strings.Contains(escaped, "//") {
		return escaped
	}
	return mapSegments(escaped, func(segment string) string { return escapeSegment.Replace(unescape(segment)) })
}

// escapeStrays escapes what a client should have. For one such byte net/url would spell the whole path anew, and make "/" of "%2F".
func escapeStrays(raw string) string {
	var escaped strings.Builder
	for _, c := range []byte(raw) {
		if c <= ' ' || c > '~' || strings.IndexByte("\"#<>\\^`{|}", c) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// urlOf has a canonical path, escaped in full.
func urlOf(path string) *url.URL {
	escaped := mapSegments(path, func(segment string) string {
		return strings.ReplaceAll((&url.URL{Path: unescape(segment)}).EscapedPath(), "/", "%2F")
	})
	return &url.URL{Path: unescape(escaped), RawPath: escaped}
}

// lenientReadings are the other paths that a backend may take a canonical one for. Some split it at more than slashes,
// and Java's drop ";parameters", before or after that.
func lenientReadings(path string) []string {
	if !strings.ContainsAny(path, `%;\`) && !strings.Contains(path, "/.") {
		return nil
	}
	split := mapSegments(separators.Replace(path), dropDot)
	bare := mapSegments(path, dropParameters)
	return []string{split, bare, mapSegments(split, dropParameters), mapSegments(separators.Replace(bare), dropDot)}
}

func dropDot(segment string) string {
	if segment == "." {
		return ""
	}
	return segment
}

func dropParameters(segment string) string {
	name, _, _ := strings.Cut(segment, ";")
	return dropDot(name)
}

// climbs is true of a path with a ".." in it. Browsers and HTTP libraries resolve those before they send them.
func climbs(path string) bool { return slices.Contains(strings.Split(path, "/"), "..") }

// mapSegments changes each segment, and drops those that are then empty. A path that ends in one keeps a final slash.
func mapSegments(path string, change func(string) string) string {
	var result strings.Builder
	var last string
	for segment := range strings.SplitSeq(path, "/") {
		if last = change(segment); last != "" {
			result.WriteByte('/')
			result.WriteString(last)
		}
	}
	if last == "" {
		result.WriteByte('/')
	}
	return result.String()
}

// unescape leaves text alone that is not validly escaped, as an Ingress' path may be.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}
