package control

import (
	"encoding/binary"
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func connected(t *testing.T) (agent, process *Conn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	var ends [2]*Conn
	for i, fd := range pair {
		ends[i], err = FromFile(os.NewFile(uintptr(fd), "end"))
		must(t, err)
		t.Cleanup(func() { ends[i].Close() })
	}
	return ends[0], ends[1]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inodeOf(t *testing.T, fd int) uint64 {
	var stat unix.Stat_t
	must(t, unix.Fstat(fd, &stat))
	return stat.Ino
}

func TestEachSocketArrivesUnderItsName(t *testing.T) {
	agent, process := connected(t)
	sent := Sockets{}
	defer sent.Close()
	for port := range uint16(8) {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		sent[Socket{Role: DNS, Address: netip.AddrPortFrom(netip.IPv6Loopback(), port), UDP: port%2 == 0}] = fd
	}
	// The message before has none, and must not be given these.
	must(t, agent.Send(Message{}))
	must(t, agent.Send(Message{Sockets: sent}))
	if first, err := process.Receive(); err != nil || first.Sockets != nil {
		t.Fatalf("the first message is %+v, %v", first, err)
	}
	second, err := process.Receive()
	must(t, err)
	defer second.Sockets.Close()
	for name, fd := range sent {
		if got, ok := second.Sockets[name]; !ok || inodeOf(t, got) != inodeOf(t, fd) {
			t.Errorf("%+v is missing, or another socket", name)
		}
	}
}

func TestNoneIsNotUnchanged(t *testing.T) {
	agent, process := connected(t)
	must(t, agent.Send(Message{Sockets: Sockets{}, Snapshot: snapshot.Snapshot{Services: &[]snapshot.Service{}}}))
	got, err := process.Receive()
	if err != nil || got.Sockets == nil || got.Snapshot.Services == nil || got.Snapshot.Ingress != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	framed := func(body string) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	}
	for want, sent := range map[string][]byte{
		"has version 2":   framed(`{"version": 2, "snapshot": "in another form"}`),
		"is damaged":      framed(`{"version": 1, "snapshot": "secret"}`),
		"names 1 sockets": framed(`{"version": 1, "sockets": [{"role": "dns"}]}`),
		"may have":        {0xff, 0xff, 0xff, 0xff},
		"unexpected EOF":  framed(`{"version": 1}`)[:10],
	} {
		agent, process := connected(t)
		_, err := process.Write(sent)
		must(t, err)
		must(t, process.Close())
		if _, err := agent.Receive(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
