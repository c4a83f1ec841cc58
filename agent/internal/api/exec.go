package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"

	"github.com/minilet/minilet/runtime"
)

func (s podStreams) serveExec(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	query := r.URL.Query()
	container, err := chooseContainer(pod, query.Get("container"))
	if err != nil {
		return err
	}
	tty := isSet(query, "tty")
	streams := &remotecommand.Options{
		Stdin: isSet(query, "stdin"), Stdout: isSet(query, "stdout"), Stderr: isSet(query, "stderr") && !tty, TTY: tty,
	}
	switch {
	case len(query["command"]) == 0:
		return badRequest("you must specify at least one command for the container")
	case !streams.Stdin && !streams.Stdout && !streams.Stderr:
		return badRequest("you must specify at least 1 of stdin, stdout, stderr")
	case wsstream.IsWebSocketRequestWithStreamCloseProtocol(r) && !offersSeveralProtocols(r):
		return errUseSPDY
	}
	return upgrade(w, r, func(w http.ResponseWriter, r *http.Request) {
		remotecommand.ServeExec(w, r, executor{s.node, pod.Namespace, *streams}, pod.Name, string(pod.UID), container, query["command"],
			streams, streamIdleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

// executor runs the command of one request.
type executor struct {
	node      Node
	namespace string
	asked     remotecommand.Options
}

func (e executor) ExecInContainer(ctx context.Context, pod, _, container string, argv []string,
	stdin io.Reader, stdout, stderr io.WriteCloser, tty bool, sizes <-chan remotecommand.TerminalSize, _ time.Duration,
) error {
	// A WebSocket has every stream, asked for or not.
	process := runtime.Process{Argv: argv, TTY: tty, Stdout: io.Discard, Stderr: io.Discard}
	if e.asked.Stdin {
		process.Stdin = stdin
	}
	if e.asked.Stdout {
		process.Stdout = stdout
	}
	if e.asked.Stderr {
		process.Stderr = stderr
	}
	if tty && sizes != nil {
		process.Resize = windowSizes(ctx, sizes)
	}
	code, err := e.node.Exec(ctx, e.namespace, pod, container, process)
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

func windowSizes(ctx context.Context, sizes <-chan remotecommand.TerminalSize) <-chan runtime.WindowSize {
	converted := make(chan runtime.WindowSize)
	go func() {
		for size := range sizes {
			select {
			case converted <- runtime.WindowSize(size):
			case <-ctx.Done():
				return
			}
		}
	}()
	return converted
}
