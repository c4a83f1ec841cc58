// Package snapshot is all that the agent tells the traffic process, and all that it hears back.
//
// The process starts before Kubernetes' packages are initialised, which would double its memory. So nothing that it
// imports may import them, or containerd's, or Prometheus'.
package snapshot

// Snapshot has three parts, each of which is replaced whole. A part that is nil stays as it was.
type Snapshot struct {
	Services *[]Service `json:"services,omitempty"`
	DNS      *DNS       `json:"dns,omitempty"`
	Ingress  *Ingress   `json:"ingress,omitempty"`
}

// Counters are what a process has counted since it started.
type Counters struct {
	DNS     DNSCounters     `json:"dns"`
	Ingress IngressCounters `json:"ingress"`
}
