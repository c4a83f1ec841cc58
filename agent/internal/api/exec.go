package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/minilet/minilet/runtime"
)

func (s podStreams) serveExec(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	query := r.URL.Query()
	container, err := chooseContainer(pod, query.Get("container"))
	if err != nil {
		return err
	}
	tty := isSet(query, "tty")
	asked := v1.PodExecOptions{
		Stdin: isSet(query, "stdin"), Stdout: isSet(query, "stdout"), Stderr: isSet(query, "stderr") && !tty, TTY: tty,
		Command: query["command"],
	}
	switch {
	case len(asked.Command) == 0:
		return badRequest("you must specify at least one command for the container")
	case !asked.Stdin && !asked.Stdout && !asked.Stderr:
		return badRequest("you must specify at least 1 of stdin, stdout, stderr")
	case wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) && !offersSeveralProtocols(r):
		return errUseSPDY
	}
	return upgrade(w, r, func(w http.ResponseWriter, r *http.Request) {
		client, err := acceptExec(w, r, asked)
		if err != nil { // The client has been told, or has gone.
			s.log.Debug("opening the streams of an exec", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			return
		}
		defer client.conn.Close()
		running, ended := context.WithCancel(r.Context())
		code, err := s.node.Exec(running, pod, container, client.process(running, asked))
		ended()
		client.sendStatus(exitStatus(code, err))
	})
}

// process connects a command to the client's streams, until ctx ends.
func (c *execClient) process(ctx context.Context, asked v1.PodExecOptions) runtime.Process {
	process := runtime.Process{Argv: asked.Command, TTY: asked.TTY, Stdout: io.Discard, Stderr: io.Discard}
	if c.stdin != nil {
		process.Stdin = probeWhileUnread(ctx, c.stdin, c.firstOutput())
	}
	if c.stdout != nil {
		process.Stdout = c.stdout
	}
	if c.stderr != nil {
		process.Stderr = c.stderr
	}
	if c.resize != nil {
		process.Resize = windowSizes(ctx, c.resize)
	}
	return process
}

func windowSizes(ctx context.Context, stream io.Reader) <-chan runtime.WindowSize {
	sizes := make(chan runtime.WindowSize)
	go func() {
		for decoder := json.NewDecoder(stream); ; {
			var size runtime.WindowSize
			if decoder.Decode(&size) != nil {
				return
			}
			select {
			case sizes <- size:
			case <-ctx.Done():
				return
			}
		}
	}()
	return sizes
}

func exitStatus(code int, err error) metav1.Status {
	switch {
	case err != nil:
		return apierrors.NewInternalError(fmt.Errorf("error executing command in container: %w", err)).Status()
	case code == 0:
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	return metav1.Status{
		Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
		Message: fmt.Sprintf("command terminated with non-zero exit code: exit code %d", code),
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(code)}}},
	}
}
