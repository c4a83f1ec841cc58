// Package control is the conversation between the agent and the traffic process, on a Unix socket.
//
// The process speaks first, and says what it serves. It then answers each request in turn. Between answers it may send
// a line for the agent's log.
package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const (
	// Version is that of the messages and the snapshot. An agent reads the greeting of every earlier one.
	Version = 1

	// Name is the name under which the program is the traffic process.
	Name = "minilet-traffic"
	// User is its user and group. Neither Debian nor systemd gives that number away, and no common image runs as it.
	User = 65521
	// Retire tells the process that another serves its sockets. It ends with its last connection.
	Retire = unix.SIGUSR1

	maxMessage = 128 << 20
	maxSockets = 64
)

// Role is what a socket serves.
type Role string

// The roles. A DNS address has two sockets, for UDP and TCP.
const (
	DNS   Role = "dns"
	HTTP  Role = "http"
	HTTPS Role = "https"
)

// Socket is bound, and listens unless it is for UDP.
type Socket struct {
	Role    Role           `json:"role"`
	Address netip.AddrPort `json:"address"`
	UDP     bool           `json:"udp,omitempty"`
}

// Sockets has the descriptor of each socket. They are plain numbers, since Go would poll an os.File, and so wake the agent
// for each query.
type Sockets map[Socket]int

// Close closes this process' copies.
func (s Sockets) Close() {
	for _, fd := range s {
		_ = unix.Close(fd)
	}
}

// Message goes either way. A request leaves alone what it does not have.
type Message struct {
	Version  int                `json:"version"`
	PID      int                `json:"pid,omitempty"` // in the greeting
	Snapshot snapshot.Snapshot  `json:"snapshot"`
	Sockets  Sockets            `json:"-"`                  // the receiver closes its copies
	Counters *snapshot.Counters `json:"counters,omitempty"` // in the answer, if the request has any
	Error    string             `json:"error,omitempty"`
	Log      string             `json:"log,omitempty"` // a message with this is no answer
}

// frame is a Message as it is sent, after its length. The descriptors travel with the length.
type frame struct {
	Message
	Order []Socket `json:"sockets,omitzero"`
}

// Conn is safe for concurrent senders, and one receiver.
type Conn struct {
	*net.UnixConn
	sending sync.Mutex
}

// FromFile takes over a connected socket.
func FromFile(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &Conn{UnixConn: conn.(*net.UnixConn)}, nil
}

// Send leaves the message's sockets open.
func (c *Conn) Send(m Message) error {
	m.Version = Version
	f := frame{Message: m}
	var fds []int
	if m.Sockets != nil {
		f.Order = []Socket{}
	}
	for socket, fd := range m.Sockets {
		f.Order, fds = append(f.Order, socket), append(fds, fd)
	}
	body, err := json.Marshal(f)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, _, err := c.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(len(body))), rights, nil); err != nil {
		return err
	}
	_, err = c.Write(body)
	return err
}

// Receive waits for the next message. After an error the connection is of no more use.
func (c *Conn) Receive() (Message, error) {
	length, fds, err := c.receiveLength()
	var f frame
	if err == nil {
		f, err = c.receiveFrame(length)
	}
	if err == nil && len(f.Order) != len(fds) {
		err = fmt.Errorf("a message names %d sockets, and has %d", len(f.Order), len(fds))
	}
	if err != nil {
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
		return Message{}, err
	}
	if f.Order != nil {
		f.Sockets = Sockets{}
	}
	for i, socket := range f.Order {
		f.Sockets[socket] = fds[i]
	}
	return f.Message, nil
}

func (c *Conn) receiveLength() (length uint32, fds []int, err error) {
	header, ancillary := make([]byte, 4), make([]byte, unix.CmsgSpace(4*maxSockets))
	read, ancillaryRead, _, _, err := c.ReadMsgUnix(header, ancillary)
	if err != nil {
		return 0, nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(ancillary[:ancillaryRead])
	if len(messages) > 0 {
		fds, err = syscall.ParseUnixRights(&messages[0])
	}
	if err == nil {
		_, err = io.ReadFull(c, header[read:])
	}
	return binary.BigEndian.Uint32(header), fds, err
}

func (c *Conn) receiveFrame(length uint32) (f frame, err error) {
	if length > maxMessage {
		return f, fmt.Errorf("a message has %d bytes, and may have %d", length, maxMessage)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(c, body); err != nil {
		return f, err
	}
	err = json.Unmarshal(body, &f)
	if f.Version != Version {
		return f, fmt.Errorf("a message has version %d, and this minilet reads %d", f.Version, Version)
	}
	if err != nil {
		return f, errors.New("a message is damaged") // the cause might quote a key
	}
	return f, nil
}
