package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/ipfamily"
)

const (
	bridgeName  = "minilet0"
	networkName = "minilet"
	ethernetMTU = 1500
)

// bridge is the built-in network: the bridge and host-local plugins.
type bridge struct {
	leaseDir string

	mu       sync.Mutex
	cidr     netip.Prefix
	cluster  netip.Prefix // if valid, the pods of all nodes
	joined   bool         // cidr is a cluster's to say
	mtu      int          // zero until configured
	conflict error        // see BridgeSettings
}

func (b *bridge) subnet() netip.Prefix {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cidr
}

func (b *bridge) ranges() (own, cluster netip.Prefix) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cidr, b.cluster
}

// Join moves the bridge, with the next pod, to a range that is this node's part of a cluster's.
func (n *Network) Join(own, cluster netip.Prefix) error {
	if !hasRoom(own) {
		return fmt.Errorf("pod CIDR %q has no room for a gateway and a pod", own)
	}
	if cluster.IsValid() && !cluster.Contains(own.Addr()) {
		return fmt.Errorf("the node's pod CIDR %s is outside --cluster-cidr %s", own, cluster)
	}
	b := n.bridge
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cidr, b.cluster = own.Masked(), cluster.Masked()
	b.joined, b.conflict = true, nil
	return nil
}

// Ranges are those of the built-in bridge.
func (n *Network) Ranges() ipfamily.Prefixes { return ipfamily.Prefixes{n.bridge.subnet()} }

// IPv4Only says whether pods are known to get no IPv6 address.
func (n *Network) IPv4Only() bool { return n.cfg.ConfDir == "" && n.bridge.subnet().Addr().Is4() }

func hasRoom(cidr netip.Prefix) bool { return cidr.IsValid() && cidr.Addr().BitLen()-cidr.Bits() >= 2 }

// chain has the bridge plugin make the bridge, give it the first address and turn forwarding on. forceAddress lets it
// follow a change of CIDR. There is no ipMasq, which would run iptables for each pod.
func (b *bridge) chain() chain {
	b.mu.Lock()
	defer b.mu.Unlock()
	dataDir, _ := json.Marshal(b.leaseDir) // a string always encodes
	source := fmt.Appendf(nil, `{"type":"bridge","bridge":%q,"mtu":%d,"isDefaultGateway":true,"forceAddress":true,"hairpinMode":true,`+
		`"ipam":{"type":"host-local","dataDir":%s,"ranges":[[{"subnet":%q}]]}}`, bridgeName, cmp.Or(b.mtu, ethernetMTU), dataDir, b.cidr)
	// 0.4.0 is the newest version that the plugins of all current distributions speak.
	return chain{CNIVersion: "0.4.0", Name: networkName, Plugins: []plugin{{kind: "bridge", source: source}}}
}

// takesPods says why the bridge takes none now.
func (b *bridge) takesPods() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.conflict
}

// releaseAllBut frees the addresses that none of these pods holds. host-local writes a file for each address, whose
// first line is its owner; a power cut can leave one empty, and then no DEL would ever match it.
func (b *bridge) releaseAllBut(pods []types.UID) error {
	dir := filepath.Join(b.leaseDir, networkName)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if _, err := netip.ParseAddr(entry.Name()); err != nil {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lease, err := os.ReadFile(path)
		if owner, _, _ := strings.Cut(string(lease), "\r\n"); err == nil && !slices.Contains(pods, types.UID(owner)) {
			err = os.Remove(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// remove deletes the bridge.
func (b *bridge) remove() error {
	link, err := netlink.LinkByName(bridgeName)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) {
		return fmt.Errorf("removing bridge %s: %w", bridgeName, err)
	}
	return nil
}
