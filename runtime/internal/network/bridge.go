package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/types"
)

const (
	bridgeName  = "minilet0"
	networkName = "minilet"
	ethernetMTU = 1500
)

// bridge is the built-in network: the bridge and host-local plugins, and a table of nftables rules.
type bridge struct {
	leaseDir string

	mu       sync.Mutex
	cidr     netip.Prefix
	cluster  netip.Prefix // if valid, the pods of all nodes
	rulesSet bool         // by this process, and so for this CIDR
}

func (b *bridge) subnet() netip.Prefix {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cidr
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
	b.cidr, b.cluster, b.rulesSet = own.Masked(), cluster.Masked(), false
	return nil
}

// IPv4Only says whether pods are known to get no IPv6 address.
func (n *Network) IPv4Only() bool { return n.cfg.ConfDir == "" && n.bridge.subnet().Addr().Is4() }

func hasRoom(cidr netip.Prefix) bool { return cidr.IsValid() && cidr.Addr().BitLen()-cidr.Bits() >= 2 }

// chain has the bridge plugin make the bridge, give it the first address and turn forwarding on. forceAddress lets it
// follow a change of CIDR. There is no ipMasq, which would run iptables for each pod.
func (b *bridge) chain() chain {
	dataDir, _ := json.Marshal(b.leaseDir) // a string always encodes
	source := fmt.Appendf(nil, `{"type":"bridge","bridge":%q,"mtu":%d,"isDefaultGateway":true,"forceAddress":true,"hairpinMode":true,`+
		`"ipam":{"type":"host-local","dataDir":%s,"ranges":[[{"subnet":%q}]]}}`, bridgeName, b.mtu(), dataDir, b.subnet())
	// 0.4.0 is the newest version that the plugins of all current distributions speak.
	return chain{CNIVersion: "0.4.0", Name: networkName, Plugins: []plugin{{kind: "bridge", source: source}}}
}

// mtu is Ethernet's, or less where the host's way out is narrower, as through a tunnel or in some clouds.
func (b *bridge) mtu() int {
	// Documentation addresses, which only a default route covers. Nothing is sent.
	outside := net.ParseIP("203.0.113.1")
	if b.subnet().Addr().Is6() {
		outside = net.ParseIP("2001:db8::1")
	}
	routes, err := netlink.RouteGet(outside)
	if err != nil || len(routes) == 0 {
		return ethernetMTU
	}
	uplink, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return ethernetMTU
	}
	return min(uplink.Attrs().MTU, ethernetMTU)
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

// remove deletes the bridge and its rules.
func (b *bridge) remove() error {
	if err := removeRules(); err != nil {
		return fmt.Errorf("removing nftables table %s: %w", tableName, err)
	}
	link, err := netlink.LinkByName(bridgeName)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) {
		return fmt.Errorf("removing bridge %s: %w", bridgeName, err)
	}
	return nil
}
