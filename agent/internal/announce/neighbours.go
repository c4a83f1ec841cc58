package announce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
)

// Each message goes out several times, since any may be lost.
const repeats, interval = 3, 500 * time.Millisecond

// neighbours are the other machines on a link, as spoken to about one address.
type neighbours interface {
	ask() error
	// nextOwner waits for a machine that has the address, or is about to take it, and returns what it is known by.
	nextOwner() (string, error)
	tell() error
	SetReadDeadline(time.Time) error
	Close() error
}

func dial(linkName string, address netip.Addr) (neighbours, error) {
	link, err := net.InterfaceByName(linkName)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", linkName, err)
	case len(link.HardwareAddr) != len(broadcast):
		return nil, fmt.Errorf("%s is neither Ethernet nor Wi-Fi", linkName)
	case address.Is6():
		conn, _, err := ndp.Listen(link, ndp.Unspecified)
		return byNDP{conn, link.HardwareAddr, address}, err
	}
	if err := checkAnswersARP(linkName); err != nil {
		return nil, err
	}
	client, err := arp.Dial(link)
	return byARP{client, address}, err
}

// checkFree fails if another machine answers for the address, or the link cannot be asked.
func checkFree(ctx context.Context, link string, address netip.Addr) error {
	others, err := dial(link, address)
	if err != nil {
		return err
	}
	defer others.Close()
	for i := 0; i < repeats && ctx.Err() == nil; i++ {
		if err := errors.Join(others.ask(), others.SetReadDeadline(time.Now().Add(interval))); err != nil {
			return fmt.Errorf("cannot ask on %s whether it is free: %w", link, err)
		}
		switch owner, err := others.nextOwner(); {
		case err == nil:
			return fmt.Errorf("the machine %s on %s has it", owner, link)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("cannot hear on %s whether it is free: %w", link, err)
		}
	}
	return ctx.Err()
}

// tellNeighbours is for those that remember the address' last owner. If it fails, they ask again within a minute or so.
func tellNeighbours(ctx context.Context, link string, address netip.Addr) {
	others, err := dial(link, address)
	if err != nil {
		return
	}
	defer others.Close()
	for i := 0; i < repeats && ctx.Err() == nil; i++ {
		_ = others.tell()
		sleep(ctx, interval)
	}
}

var broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

type byARP struct {
	*arp.Client
	address netip.Addr
}

// ask names no sender, so that it changes nobody's cache.
func (a byARP) ask() error  { return a.request(netip.IPv4Unspecified()) }
func (a byARP) tell() error { return a.request(a.address) }

func (a byARP) request(sender netip.Addr) error {
	packet, err := arp.NewPacket(arp.OperationRequest, a.HardwareAddr(), sender, make(net.HardwareAddr, len(broadcast)), a.address)
	if err != nil {
		return err
	}
	return a.WriteTo(packet, broadcast)
}

func (a byARP) nextOwner() (string, error) {
	for {
		packet, _, err := a.Read()
		if err != nil {
			return "", err
		}
		probes := packet.SenderIP.IsUnspecified() && packet.TargetIP == a.address
		if (probes || packet.SenderIP == a.address) && !bytes.Equal(packet.SenderHardwareAddr, a.HardwareAddr()) {
			return packet.SenderHardwareAddr.String(), nil
		}
	}
}

type byNDP struct {
	*ndp.Conn
	hardware net.HardwareAddr
	address  netip.Addr
}

func (n byNDP) ask() error {
	group, err := ndp.SolicitedNodeMulticast(n.address)
	if err != nil {
		return err
	}
	return n.WriteTo(&ndp.NeighborSolicitation{TargetAddress: n.address, Options: n.linkLayer(ndp.Source)}, nil, group)
}

func (n byNDP) tell() error {
	advertisement := &ndp.NeighborAdvertisement{Override: true, TargetAddress: n.address, Options: n.linkLayer(ndp.Target)}
	return n.WriteTo(advertisement, nil, netip.IPv6LinkLocalAllNodes())
}

func (n byNDP) linkLayer(role ndp.Direction) []ndp.Option {
	return []ndp.Option{&ndp.LinkLayerAddress{Direction: role, Addr: n.hardware}}
}

func (n byNDP) nextOwner() (string, error) {
	for {
		message, _, sender, err := n.ReadFrom()
		if err != nil {
			return "", err
		}
		advertisement, ok := message.(*ndp.NeighborAdvertisement)
		if !ok || advertisement.TargetAddress != n.address {
			continue
		}
		for _, option := range advertisement.Options {
			if linkLayer, ok := option.(*ndp.LinkLayerAddress); ok {
				return linkLayer.Addr.String(), nil
			}
		}
		return sender.WithZone("").String(), nil
	}
}
