package cidrs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/runtime/versioned"
)

const recordVersion = 2

type record struct {
	Version int `json:"version"`
	Ranges
}

// firstRecord is version 1, which had one range of each kind, and IPv4 for Services.
type firstRecord struct {
	Pods     Range `json:"pods"`
	Services Range `json:"services"`
}

func readRecord(stateDir string) (Ranges, error) {
	r, err := versioned.Read[record](recordPath(stateDir), recordVersion)
	if !errors.Is(err, versioned.ErrDamaged) {
		return r.Ranges, err
	}
	first, err := versioned.Read[firstRecord](recordPath(stateDir), 1)
	first.Services.Inherited = !first.Services.Configured // Choose takes the mark off, unless pods have only IPv6
	return Ranges{Stack{first.Pods}, Stack{first.Services}}, err
}

func (s Stack) isSound() bool {
	return len(s) > 0 && !slices.ContainsFunc(s, func(r Range) bool { return !r.CIDR.IsValid() })
}

func recordPath(stateDir string) string { return filepath.Join(stateDir, "cidrs.json") }

// Load returns the ranges on record. Without a sound record, Choose takes over those that the kernel has. A reboot has
// left nothing there, and then the addresses that Services hold tell theirs.
func Load(stateDir string, host hostnet.Host, clusterIPs []netip.Addr) (Ranges, error) {
	switch r, err := readRecord(stateDir); {
	case err != nil && !versioned.Lost(err):
		return Ranges{}, fmt.Errorf("the node's address ranges: %w", err)
	case r.Pods.isSound() && r.Services.isSound():
		return r, nil
	}
	var found Ranges
	for _, usual := range defaultServices {
		all := candidates(usual)
		i := slices.IndexFunc(all, func(cidr netip.Prefix) bool { return slices.ContainsFunc(clusterIPs, cidr.Contains) })
		if i >= 0 && !host.ServiceRanges.Has(ipfamily.Of(usual.Addr())) {
			found.Services = append(found.Services, Range{CIDR: all[i]})
		}
	}
	return found, nil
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
