package snapshot

// Ingress is what the proxy needs beside the Services.
type Ingress struct {
	// Challenges has the answer to each token of an ACME order that is under way.
	Challenges map[string]string `json:"challenges,omitempty"`
}

// IngressCounters are the proxy's metrics.
type IngressCounters struct{}
