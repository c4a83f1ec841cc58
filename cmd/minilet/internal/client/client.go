// Package client talks to the agent's API over its unix socket.
//
// It knows no kind by heart: resources come from discovery, and objects stay unstructured. A refusal is a Kubernetes
// StatusError, and a failure to connect is an UnreachableError that says what to do.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Client is a connection to one agent.
type Client struct {
	rest      *rest.RESTClient
	transport *http.Transport
	resources sync.Map // by group and version, once they have been asked for
}

// New returns a client of the agent that has runDir as its run directory. It does not connect yet.
func New(runDir string) (*Client, error) {
	socket := filepath.Join(runDir, "minilet.sock")
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return nil, &UnreachableError{socket, err}
		}
		return conn, nil
	}}
	statuses := runtime.NewScheme()
	metav1.AddToGroupVersion(statuses, schema.GroupVersion{Version: "v1"})
	client, err := rest.UnversionedRESTClientForConfigAndClient(&rest.Config{
		Host:           "http://minilet", // never resolved
		ContentConfig:  rest.ContentConfig{NegotiatedSerializer: serializer.NewCodecFactory(statuses).WithoutConversion()},
		QPS:            -1,
		WarningHandler: rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true}),
	}, &http.Client{Transport: transport})
	return &Client{rest: client, transport: transport}, err
}

// UnreachableError means that the agent's socket did not take a connection.
type UnreachableError struct {
	socket string
	cause  error
}

func (e *UnreachableError) Error() string {
	switch {
	case errors.Is(e.cause, fs.ErrPermission):
		return fmt.Sprintf("no permission to use %s, which only root may: run the command with sudo", e.socket)
	case errors.Is(e.cause, fs.ErrNotExist), errors.Is(e.cause, syscall.ECONNREFUSED):
		return fmt.Sprintf("no agent is listening on %s: start one with 'sudo systemctl start minilet' or 'sudo minilet run', "+
			"or name its directory with --run-dir or MINILET_RUN_DIR", e.socket)
	}
	return fmt.Sprintf("connecting to the agent: %v", e.cause)
}

// Version is what the agent says of itself.
type Version struct {
	Minilet    string `json:"miniletVersion"`
	Kubernetes string `json:"gitVersion"`
}

// Version asks the agent for its version.
func (c *Client) Version(ctx context.Context) (Version, error) {
	return fetch[Version](ctx, c.rest.Get().AbsPath("/version"))
}

func fetch[T any](ctx context.Context, request *rest.Request) (T, error) {
	var answer T
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return answer, err
	}
	body, _ := result.Raw() // its error is the one above
	if err := json.Unmarshal(body, &answer); err != nil {
		return answer, fmt.Errorf("reading the agent's answer to %s: %w", request.URL().Path, err)
	}
	return answer, nil
}
