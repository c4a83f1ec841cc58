package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// isNamespace reports whether a namespace is pinned at path.
func isNamespace(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// netlinkIn connects to the network namespace that is pinned at path.
func netlinkIn(path string) (*netlink.Handle, error) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil, fmt.Errorf("opening network namespace %s: %w", path, err)
	}
	defer namespace.Close()
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("entering network namespace %s: %w", path, err)
	}
	return handle, nil
}

// holdsAddresses asks the kernel whether a network namespace has any of these addresses.
func holdsAddresses(path string, ips []netip.Addr) (bool, error) {
	handle, err := netlinkIn(path)
	if err != nil {
		return false, err
	}
	defer handle.Close()
	held, err := handle.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return false, fmt.Errorf("listing the addresses in %s: %w", path, err)
	}
	return slices.ContainsFunc(held, func(address netlink.Addr) bool {
		ip, _ := netip.AddrFromSlice(address.IP)
		return slices.Contains(ips, ip.Unmap())
	}), nil
}
