package network

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	cni "github.com/containerd/go-cni"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/versioned"
)

const recordVersion = 1

// An attachment is all that is needed to take a pod off the network again.
//
// Its file has one JSON line that is written before the plugins run, and a second, the outcome, that is appended after.
// A line cut short counts as not written. Nothing is synced: a power cut takes the interfaces and rules with it, and
// the addresses are released by the pod's UID, which is the file's name.
type attachment struct {
	Version   int               `json:"version"`
	UID       types.UID         `json:"-"`
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Ports     []cni.PortMapping `json:"ports,omitempty"`
	Chain     chain             `json:"chain"`
	outcome   `json:"-"`
}

type outcome struct {
	IPs []netip.Addr `json:"ips"`
}

func (a *attachment) complete() bool { return len(a.IPs) > 0 }

// Pods lists the pods that are attached, or were being attached.
func (n *Network) Pods() ([]types.UID, error) {
	entries, err := os.ReadDir(n.recordDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing attached pods: %w", err)
	}
	var pods []types.UID
	for _, entry := range entries {
		pods = append(pods, types.UID(entry.Name()))
	}
	return pods, nil
}

func (n *Network) recordDir() string { return filepath.Join(n.dir, "pods") }

func (n *Network) recordPath(uid types.UID) string { return filepath.Join(n.recordDir(), string(uid)) }

func (n *Network) recordIntent(a *attachment) error { return appendLine(n.recordPath(a.UID), a) }

func (n *Network) recordAddresses(uid types.UID, ips []netip.Addr) error {
	return appendLine(n.recordPath(uid), outcome{IPs: ips})
}

func appendLine[T *attachment | outcome](path string, line T) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(line), file.Close())
	}
	if err != nil {
		return fmt.Errorf("recording the pod's network: %w", err)
	}
	return nil
}

// load reads a pod's record. The error is fs.ErrNotExist if there is none.
func (n *Network) load(uid types.UID) (*attachment, error) {
	data, err := os.ReadFile(n.recordPath(uid))
	if err != nil {
		return nil, fmt.Errorf("reading the pod's network record: %w", err)
	}
	intent, result, _ := bytes.Cut(data, []byte("\n"))
	stored, err := versioned.Decode[attachment](intent, recordVersion)
	a := &stored
	a.UID = uid
	if errors.Is(err, versioned.ErrDamaged) {
		// The record's content was lost, so today's chain is the best guess at who holds the address. The pod may have
		// had host ports: told of any one, portmap removes all that it has for the pod.
		a.Ports = []cni.PortMapping{{HostPort: 1, ContainerPort: 1, Protocol: "tcp"}}
		a.Chain, err = n.chainFor(a)
		return a, err
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", n.recordPath(uid), err)
	}
	if json.NewDecoder(bytes.NewReader(result)).Decode(&a.outcome) != nil {
		a.IPs = nil
	}
	return a, nil
}

func (n *Network) forget(uid types.UID) error {
	if err := os.Remove(n.recordPath(uid)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing the pod's network record: %w", err)
	}
	return nil
}
