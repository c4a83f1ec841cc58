// Package netfilter is what the pods' network and Services share of the kernel's packet filter: the parts of rules,
// transactions, notice of other programs' changes, and the way through the host's own firewall.
//
// An accept in minilet's tables cannot undo a drop in another table. So minilet's tables put a mark on the packets that
// they admit, and each chain of the host's firewall that drops by default gets one fixed rule that accepts that mark.
package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// socketBuffer holds a transaction of some 30,000 rules, and the kernel's answers to it.
const socketBuffer = 64 << 20

// watchers are this process's sockets for notifications. The lock also makes transactions take turns.
var watchers = struct {
	sync.Mutex
	sockets map[*netlink.Conn]bool
}{sockets: map[*netlink.Conn]bool{}}

// Commit applies all that build adds to the connection, or none of it. Watch does not report it.
func Commit(build func(*nftables.Conn) error) error {
	watchers.Lock()
	defer watchers.Unlock()
	// The kernel has sent a transaction's notifications by the time it answers.
	defer func() {
		for socket := range watchers.sockets {
			_ = socket.RemoveBPF() // fails only if there is no filter
		}
	}()
	conn, err := nftables.New(nftables.WithSockOptions(func(sender *netlink.Conn) error {
		return errors.Join(sender.SetReadBuffer(socketBuffer), sender.SetWriteBuffer(socketBuffer), mute(sender))
	}))
	if err != nil {
		return err
	}
	if err := build(conn); err != nil {
		return err
	}
	return conn.Flush()
}

// mute has the kernel keep the notifications that sender causes from the watchers.
func mute(sender *netlink.Conn) error {
	raw, err := sender.SyscallConn()
	if err != nil {
		return err
	}
	var address unix.Sockaddr
	if controlErr := raw.Control(func(fd uintptr) { address, err = unix.Getsockname(int(fd)) }); controlErr != nil || err != nil {
		return errors.Join(controlErr, err)
	}
	const portOffset = 12 // of nlmsg_pid
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: portOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: networkOrder(address.(*unix.SockaddrNetlink).Pid), SkipFalse: 1},
		bpf.RetConstant{Val: 0},
		bpf.RetConstant{Val: 1<<32 - 1},
	})
	for socket := range watchers.sockets {
		err = errors.Join(err, socket.SetBPF(filter))
	}
	return err
}

// Watch calls changed whenever another program has changed nftables, until ctx ends. ours says that the named table
// may be among what changed. That is so for the first call, which comes as soon as no change can be missed.
func Watch(ctx context.Context, table string, changed func(ours bool)) error {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return fmt.Errorf("subscribing to changes of nftables: %w", err)
	}
	_ = socket.SetReadBuffer(socketBuffer / 16) // the less room, the more often all has to be taken for changed
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	watchers.Lock()
	watchers.sockets[socket] = true
	watchers.Unlock()
	defer func() {
		watchers.Lock()
		defer watchers.Unlock()
		delete(watchers.sockets, socket)
		socket.Close()
	}()

	for changed(true); ; {
		messages, err := socket.Receive()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.ENOBUFS): // some were lost
			changed(true)
		case err != nil:
			return fmt.Errorf("following changes of nftables: %w", err)
		default:
			// The notification of every kind of object has its table as the same attribute.
			changed(slices.ContainsFunc(messages, func(m netlink.Message) bool { return attributesOf(m).get(unix.NFTA_TABLE_NAME).text() == table }))
		}
	}
}
