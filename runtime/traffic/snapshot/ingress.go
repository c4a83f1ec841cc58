package snapshot

import "strings"

// Ingress is what the proxy needs beside the Services. The agent has settled all conflicts.
type Ingress struct {
	Routes       []Route       `json:"routes,omitempty"`
	Certificates []Certificate `json:"certificates,omitempty"`
	// Challenges has the answer to each token of an ACME order that is under way.
	Challenges map[string]string `json:"challenges,omitempty"`
}

// Route says what becomes of the requests for a host and a path.
type Route struct {
	// Namespace and Ingress name the object that asks for it.
	Namespace string `json:"namespace"`
	Ingress   string `json:"ingress"`

	Host  string `json:"host,omitempty"` // a name, a wildcard such as "*.example.org", or "" for any
	Match Match  `json:"match"`
	Path  string `json:"path,omitempty"`

	// Closed refuses the requests, so that no other route gets them.
	Closed bool `json:"closed,omitempty"`
	// Redirect sends requests on plain HTTP to HTTPS.
	Redirect bool `json:"redirect,omitempty"`
	// RedirectHosts does so only for these names and wildcards, of all that Host covers.
	RedirectHosts []string `json:"redirectHosts,omitempty"`
	// Rewrite replaces the path that a Pattern has matched. ${1} is the first group.
	Rewrite string `json:"rewrite,omitempty"`
	// Backend is zero if what the Ingress names does not exist.
	Backend Backend `json:"backend,omitzero"`
}

// Match is how a route's path is compared with a request's.
type Match string

// The ways to match.
const (
	Exact   Match = "exact"
	Prefix  Match = "prefix"  // by whole segments
	Pattern Match = "pattern" // a regular expression, from the path's start and in either case
	Default Match = "default" // whatever no path matches
)

// Backend is a TCP port of a Service in its route's namespace.
type Backend struct {
	Service  string          `json:"service"`
	Port     string          `json:"port,omitempty"` // its name
	Protocol BackendProtocol `json:"protocol,omitempty"`
	// ClientAffinity sends each client address to the same endpoint.
	ClientAffinity bool `json:"clientAffinity,omitempty"`
}

// BackendProtocol is what the proxy speaks to a backend.
type BackendProtocol string

// The protocols of backends.
const (
	HTTP  BackendProtocol = ""    // HTTP/1.1, but H2C for a gRPC request
	H2C   BackendProtocol = "h2c" // HTTP/2 without TLS
	HTTPS BackendProtocol = "https"
)

// Certificate is what some hosts show. Without a Chain, that is the self-signed stand-in.
type Certificate struct {
	Hosts []string `json:"hosts"`           // as in Route
	Chain []byte   `json:"chain,omitempty"` // PEM
	Key   []byte   `json:"key,omitempty"`   // PEM
}

// IngressCounters are the proxy's metrics. Nothing that a client chooses is a label.
type IngressCounters struct {
	Requests []RequestCounters `json:"requests,omitempty"`
	// Connections are the clients' open ones. ShedConnections were closed or refused at a limit.
	Connections     int    `json:"connections"`
	ShedConnections uint64 `json:"shedConnections"`
	// Retries are the attempts on another endpoint after one has failed.
	Retries uint64 `json:"retries"`
}

// RequestCounters are about one Ingress or, with no name, about the requests that matched none.
type RequestCounters struct {
	Namespace string `json:"namespace,omitempty"`
	Ingress   string `json:"ingress,omitempty"`
	// ByClass counts the answers from 1xx to 5xx.
	ByClass [5]uint64 `json:"byClass"`
	// ByLatency counts them by the first of LatencyBounds within which their headers were ready, and Seconds adds those times.
	ByLatency [len(LatencyBounds)]uint64 `json:"byLatency"`
	Seconds   float64                    `json:"seconds"`
}

// LatencyBounds are in seconds.
var LatencyBounds = [...]float64{0.005, 0.025, 0.1, 0.5, 2.5, 10}

// HostsCovering lists the hosts of routes and certificates that apply to a name, the closest first. A wildcard stands for one label.
func HostsCovering(name string) [3]string {
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		return [3]string{name, "*" + name[dot:], ""}
	}
	return [3]string{name, name, ""}
}
