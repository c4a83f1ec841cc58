package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

// BridgeSettings are what the built-in bridge takes from the host's network, which can change at any time.
type BridgeSettings struct {
	// CIDR is the pods' range. Without one, and once a cluster has been joined, the bridge keeps its own.
	CIDR netip.Prefix
	MTU  int
	// Conflict, if set, is why the host needs the range for itself. The bridge then has no address, and takes no pod.
	Conflict error
}

// ConfigureBridge brings the bridge and its pods into line with new settings, and returns the pods whose addresses it no
// longer serves. namespaces lists the network namespaces of all pods that may be attached, or about to be.
func (n *Network) ConfigureBridge(settings BridgeSettings, namespaces func() (map[types.UID]string, error)) (outOfRange []types.UID, err error) {
	if n.cfg.ConfDir != "" {
		return nil, nil
	}
	settings = n.bridge.configure(settings)
	// Listed only now: any other pod is attached with the new settings.
	pods, err := namespaces()
	faults := []error{err}
	for uid, netnsPath := range pods {
		served, err := n.reconfigurePod(uid, netnsPath, settings)
		if faults = append(faults, err); !served {
			outOfRange = append(outOfRange, uid)
		}
	}
	return outOfRange, errors.Join(append(faults, n.reconfigureBridge(settings))...)
}

// configure returns the settings as they apply.
func (b *bridge) configure(settings BridgeSettings) BridgeSettings {
	const leastIPv6MTU = 1280
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.joined {
		settings.CIDR, settings.Conflict = netip.Prefix{}, nil
	}
	if settings.CIDR.IsValid() {
		b.cidr = settings.CIDR
	}
	if b.cidr.Addr().Is6() {
		settings.MTU = max(settings.MTU, leastIPv6MTU)
	}
	b.mtu, b.conflict = settings.MTU, settings.Conflict
	return settings
}

// reconfigurePod waits for an Attach that is under way, which may have the old settings.
func (n *Network) reconfigurePod(uid types.UID, netnsPath string, settings BridgeSettings) (served bool, err error) {
	defer n.lock(uid)()
	a, err := n.load(uid)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return true, err
	}
	subnet, onBridge := a.Chain.bridgeSubnet()
	switch cidr := settings.CIDR; {
	case !onBridge || !a.complete() || !isNamespace(netnsPath):
		return true, nil
	case cidr.IsValid() && (subnet.Addr() != cidr.Addr() || !cidr.Contains(a.IPs[0])):
		return false, nil
	}
	if err := setPodMTU(netnsPath, settings.MTU); err != nil {
		return true, fmt.Errorf("setting the MTU of pod %s/%s: %w", a.Namespace, a.Name, err)
	}
	return true, nil
}

// bridgeSubnet is the range that the built-in bridge had when it made this chain, if it did.
func (c chain) bridgeSubnet() (subnet netip.Prefix, ok bool) {
	var conf struct {
		Bridge string
		IPAM   struct {
			Ranges [1][1]struct{ Subnet netip.Prefix }
		}
	}
	if len(c.Plugins) == 0 || json.Unmarshal(c.Plugins[0].source, &conf) != nil {
		return netip.Prefix{}, false
	}
	return conf.IPAM.Ranges[0][0].Subnet, conf.Bridge == bridgeName
}

// setPodMTU goes by the host's end of the link, and so leaves a pod that has set its own MTU alone until the next change.
func setPodMTU(netnsPath string, mtu int) error {
	inPod, err := netlinkIn(netnsPath)
	if err != nil {
		return err
	}
	defer inPod.Close()
	podEnd, err := inPod.LinkByName(podInterface)
	if err != nil {
		return ignoreMissingLink(err)
	}
	hostEnd, err := netlink.LinkByIndex(podEnd.Attrs().ParentIndex)
	if err != nil || hostEnd.Type() != "veth" || hostEnd.Attrs().MTU == mtu {
		return ignoreMissingLink(err)
	}
	if err := inPod.LinkSetMTU(podEnd, mtu); err != nil {
		return err
	}
	return netlink.LinkSetMTU(hostEnd, mtu)
}

// reconfigureBridge leaves it to the first pod to make the bridge.
func (n *Network) reconfigureBridge(settings BridgeSettings) error {
	link, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return ignoreMissingLink(err)
	}
	if link.Attrs().MTU != settings.MTU {
		if err := netlink.LinkSetMTU(link, settings.MTU); err != nil {
			return fmt.Errorf("setting the MTU of %s: %w", bridgeName, err)
		}
	}
	if !settings.CIDR.IsValid() {
		return nil
	}
	var gateway *net.IPNet
	if cidr := settings.CIDR; settings.Conflict == nil {
		gateway = &net.IPNet{IP: cidr.Addr().Next().AsSlice(), Mask: net.CIDRMask(cidr.Bits(), cidr.Addr().BitLen())}
	}
	if err := setOnlyAddress(link, gateway); err != nil {
		return fmt.Errorf("setting the address of %s: %w", bridgeName, err)
	}
	return n.syncRules()
}

// setOnlyAddress takes nil for none.
func setOnlyAddress(link netlink.Link, wanted *net.IPNet) error {
	held, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	isWanted := func(a netlink.Addr) bool { return a.IPNet.String() == wanted.String() }
	for _, address := range held {
		if !isWanted(address) && !address.IP.IsLinkLocalUnicast() {
			if err := netlink.AddrDel(link, &address); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
				return err
			}
		}
	}
	if wanted == nil || slices.ContainsFunc(held, isWanted) {
		return nil
	}
	return netlink.AddrReplace(link, &netlink.Addr{IPNet: wanted})
}

func ignoreMissingLink(err error) error {
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil
	}
	return err
}
