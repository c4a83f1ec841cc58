package snapshot

import "net/netip"

// Service is what names and backends are looked up in.
type Service struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// ClusterIPs is empty for a headless Service, and for one with an ExternalName.
	ClusterIPs   []netip.Addr `json:"clusterIPs,omitempty"`
	ExternalName string       `json:"externalName,omitempty"`
	Ports        []Port       `json:"ports,omitempty"`
	// Endpoints are the ready ones, with an entry for each address of a pod.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
}

// Port is a port of a Service, or of an endpoint. The two are matched by name.
type Port struct {
	Name        string `json:"name,omitempty"`
	Protocol    string `json:"protocol"`
	Number      uint16 `json:"number"`
	AppProtocol string `json:"appProtocol,omitempty"`
}

// Endpoint is one address behind a Service.
type Endpoint struct {
	Address  netip.Addr `json:"address"`
	Hostname string     `json:"hostname,omitempty"`
	Ports    []Port     `json:"ports,omitempty"`
	// Stopping says that the pod keeps its name, by publishNotReadyAddresses, but takes no new connections.
	Stopping bool `json:"stopping,omitempty"`
}
