package proxy

import (
	"net/http"
	"net/http/httputil"
	"strings"
)

// untrusted are the headers that applications believe because they take them for a proxy's, beside X-Forwarded-*.
var untrusted = []string{
	"Forwarded", "Forwarded-For", "X-Real-Ip", "X-Client-Ip", "Client-Ip", "True-Client-Ip", "X-Cluster-Client-Ip", "X-Original-Forwarded-For",
	"X-Scheme", "X-Url-Scheme", "Front-End-Https", "X-Original-Url", "X-Original-Uri", "X-Rewrite-Url",
	"Proxy", // becomes HTTP_PROXY under CGI
}

// rewrite makes the backend's request. ReverseProxy has already removed what the client's Connection header names.
func rewrite(r *httputil.ProxyRequest) {
	x, header := exchangeOf(r.In), r.Out.Header
	r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops parameters that Go would not parse; they are the backend's business
	if x.rewritten != nil {
		r.Out.URL.Path, r.Out.URL.RawPath = x.rewritten.Path, x.rewritten.RawPath
	}
	for name := range header {
		if isUntrusted(name) {
			delete(header, name)
		}
	}
	if upgrade := header.Get("Upgrade"); upgrade != "" && carriesRequests(upgrade) {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	x.conn.describe(header, r.In)
}

// describe tells the backend where a request came from.
func (c *connection) describe(header http.Header, in *http.Request) {
	scheme, node := "http", c.remoteIP
	if in.TLS != nil {
		scheme = "https"
	}
	if strings.Contains(node, ":") {
		node = `"[` + node + `]"`
	}
	header["X-Forwarded-For"] = []string{c.remoteIP}
	header["X-Real-Ip"] = []string{c.remoteIP}
	header["X-Forwarded-Host"] = []string{in.Host}
	header["X-Forwarded-Port"] = []string{c.localPort}
	header["X-Forwarded-Proto"] = []string{scheme}
	header["Forwarded"] = []string{"for=" + node + `;host="` + in.Host + `";proto=` + scheme} // hostOf has let no quote through
}

func isUntrusted(name string) bool {
	const family = "X-Forwarded"
	if len(name) >= len(family) && sameVariable(name[:len(family)], family) {
		return true
	}
	for _, known := range untrusted {
		if sameVariable(name, known) {
			return true
		}
	}
	return false
}

// sameVariable says whether a header's name becomes the same variable as a known one under CGI, WSGI or PHP, where
// case is lost and punctuation turns into "_".
func sameVariable(name, known string) bool {
	if len(name) != len(known) {
		return false
	}
	const lower = 'a' - 'A'
	for i := range len(name) {
		letter := name[i] | lower
		isLetter := 'a' <= letter && letter <= 'z'
		if isLetter && letter != known[i]|lower || !isLetter && known[i] != '-' {
			return false
		}
	}
	return true
}

// carriesRequests is true of an upgrade to another kind of HTTP. Through that tunnel, the client could ask the backend
// for any path, with any headers.
func carriesRequests(upgrade string) bool {
	for offer := range strings.SplitSeq(strings.ToLower(upgrade), ",") {
		switch protocol, _, _ := strings.Cut(strings.TrimSpace(offer), "/"); protocol {
		case "h2c", "h2", "http", "tls":
			return true
		}
	}
	return false
}
