package cidrs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/versioned"
)

const recordVersion = 1

type record struct {
	Version int `json:"version"`
	Ranges
}

func recordPath(stateDir string) string { return filepath.Join(stateDir, "cidrs.json") }

// Load returns the ranges on record. Without a sound record, Choose takes over those that the kernel has. A reboot has
// left nothing there, and then the addresses that Services hold tell theirs.
func Load(stateDir string, host hostnet.Host, clusterIPs []netip.Addr) (Ranges, error) {
	switch r, err := versioned.Read[record](recordPath(stateDir), recordVersion); {
	case err != nil && !versioned.Lost(err):
		return Ranges{}, fmt.Errorf("the node's address ranges: %w", err)
	case r.Pods.CIDR.IsValid() && r.Services.CIDR.Addr().Is4():
		return r.Ranges, nil
	}
	for _, cidr := range candidates(defaultServices) {
		if !host.ServiceRange.IsValid() && slices.ContainsFunc(clusterIPs, cidr.Contains) {
			return Ranges{Services: Range{CIDR: cidr}}, nil
		}
	}
	return Ranges{}, nil
}

// Save puts the ranges on record, unless they are.
func Save(stateDir string, ranges Ranges) error {
	content, err := json.Marshal(record{recordVersion, ranges})
	if err != nil {
		return err
	}
	if stored, _ := os.ReadFile(recordPath(stateDir)); bytes.Equal(stored, content) {
		return nil
	}
	return durable.Write(recordPath(stateDir), content)
}

// Purge forgets the ranges.
func Purge(stateDir string) error { return durable.Purge(recordPath(stateDir)) }
