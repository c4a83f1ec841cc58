// Package snapshot is all that the agent tells the traffic process, and all that it hears back.
package snapshot

import "cmp"

// Snapshot has three parts, each of which is replaced whole. A part that is nil stays as it was.
type Snapshot struct {
	Services *[]Service `json:"services,omitempty"`
	DNS      *DNS       `json:"dns,omitempty"`
	Ingress  *Ingress   `json:"ingress,omitempty"`
}

// Update takes the parts that changed has.
func (s *Snapshot) Update(changed Snapshot) {
	s.Services, s.DNS, s.Ingress = cmp.Or(changed.Services, s.Services), cmp.Or(changed.DNS, s.DNS), cmp.Or(changed.Ingress, s.Ingress)
}

// Counters are what a process has counted since it started.
type Counters struct {
	DNS     DNSCounters     `json:"dns"`
	Ingress IngressCounters `json:"ingress"`
}
