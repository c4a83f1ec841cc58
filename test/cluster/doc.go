// Package cluster tests minilet against Kubernetes' own programs: kubectl, Helm and k9s on one node,
// and nodes that join a real control plane. The tests have the build tag cluster, and find those
// programs on the PATH, where make test-cluster puts them.
package cluster
