package api

import (
	"context"
	"io"
	"net/http"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

func (s podStreams) servePortForward(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	if wsstream.IsWebSocketRequestWithTunnelingProtocol(r) {
		return errUseSPDY
	}
	// What the API calls "ports", the library knows by the kubelet's name.
	r = r.Clone(r.Context())
	query := r.URL.Query()
	query[portforward.PortHeader] = query["ports"]
	r.URL.RawQuery = query.Encode()
	options, err := portforward.NewV4Options(r)
	if err != nil {
		return badRequest("invalid ports: %v", err)
	}
	return upgrade(w, r, func(w http.ResponseWriter, r *http.Request) {
		// The library's own context never ends, so the connections follow the request's.
		forward := forwarder(func(port int32, client io.ReadWriter) error { return s.forward(r.Context(), pod, port, client) })
		portforward.ServePortForward(w, r, forward, pod.Name, string(pod.UID), options,
			streamIdleTimeout, remotecommand.DefaultStreamCreationTimeout, portforward.SupportedProtocols)
	})
}

type forwarder func(port int32, client io.ReadWriter) error

func (f forwarder) PortForward(_ context.Context, _, _ string, port int32, client io.ReadWriteCloser) error {
	return f(port, client)
}

// forward carries one connection until the pod's side has said all it has to say.
func (s podStreams) forward(ctx context.Context, pod *v1.Pod, port int32, client io.ReadWriter) error {
	server, err := s.node.Dial(ctx, pod, port)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = server.Close() })

	go func() {
		_, _ = io.Copy(server, probeWhileUnread(ctx, client, client))
		closeWrite(server)
		_, _ = io.Copy(io.Discard, client) // Input that the pod has refused would block the client's other connections.
	}()
	// An error reported from here would end kubectl and all its other connections; this one just ends.
	_, _ = io.Copy(client, server)
	return nil
}
