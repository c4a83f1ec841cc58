package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"github.com/minilet/minilet/runtime"
)

func TestWebSocketExecIsWholeForAClientThatPingsAndReadsSlowly(t *testing.T) {
	a := agentWithPods(t)
	output := bytes.Repeat([]byte("0123456789abcdef"), 1<<10)
	const writes = 256
	a.node.OnExec = func(_ context.Context, _ string, p runtime.Process) (int, error) {
		for range writes {
			if _, err := p.Stdout.Write(output); err != nil {
				return 0, err
			}
		}
		return 7, nil
	}
	host := a.overTCP().Host
	config, err := websocket.NewConfig("ws"+strings.TrimPrefix(host, "http")+podsPath+"/web/exec?command=dump&stdout=true", host)
	must(t, err)
	config.Protocol = []string{remotecommand.StreamProtocolV4Name}
	socket, err := net.Dial("tcp", config.Location.Host)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(patience)))
	client, err := websocket.NewClient(config, socket)
	must(t, err)
	client.PayloadType = websocket.PingFrame

	channels := map[byte][]byte{}
	for message := []byte(nil); websocket.Message.Receive(client, &message) == nil; time.Sleep(time.Millisecond) {
		channels[message[0]] = append(channels[message[0]], message[1:]...)
		_, err := client.Write(nil)
		must(t, err)
	}
	if got := channels[remotecommand.StreamStdOut]; !bytes.Equal(got, bytes.Repeat(output, writes)) {
		t.Errorf("got %d of %d bytes", len(got), writes*len(output))
	}
	var status metav1.Status
	must(t, json.Unmarshal(channels[remotecommand.StreamErr], &status))
	if status.Reason != remotecommand.NonZeroExitCodeReason || status.Details.Causes[0].Message != "7" {
		t.Errorf("the status is %+v", status)
	}
	if _, err := io.ReadAll(socket); err != nil {
		t.Errorf("a client that waits for the server to close: %v", err)
	}
}

func TestClosedConnectionWaitsForItsReaderOrForTheListenersEndUnlessTooManyDo(t *testing.T) {
	t.Parallel()
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	listener := withLinger(plain)
	defer listener.Close()
	fillAndClose := func() (client net.Conn, sent int64, closed <-chan error) {
		client, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		t.Cleanup(func() { _ = client.Close() })
		server, err := listener.Accept()
		must(t, err)
		_, err = client.Write([]byte("unread, so that a plain close would reset the connection"))
		must(t, err)
		for err == nil || sent == 0 {
			must(t, server.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
			var n int
			n, err = server.Write(make([]byte, 1<<20))
			sent += int64(n)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
		done := make(chan error, 1)
		go func() { done <- server.Close() }()
		return client, sent, done
	}

	client, sent, closed := fillAndClose()
	select {
	case <-closed:
		t.Fatal("the connection was closed with its answer unread")
	case <-time.After(100 * time.Millisecond):
	}
	if got, err := io.Copy(io.Discard, client); got != sent || err != nil {
		t.Errorf("got %d of %d bytes, %v", got, sent, err)
	}
	must(t, client.Close())
	must(t, receive(t, closed))

	lingering := listener.(lingeringListener).lingering
	if !lingering.TryAcquire(maxLingering) {
		t.Fatal("a connection that has closed still counts as lingering")
	}
	_, _, closed = fillAndClose()
	must(t, receive(t, closed))
	lingering.Release(maxLingering)

	_, _, closed = fillAndClose()
	must(t, listener.Close())
	_ = receive(t, closed)
}
