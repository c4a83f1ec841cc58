package probes

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
)

// maxOutput is the most that is kept of a command's output, or read of an HTTP body.
const maxOutput = 10 << 10

// A check is one attempt. An error means that it could not be made, and says nothing of the container.
type check func(context.Context) (result, error)

// result is zero for a plain pass.
type result struct {
	failure, warning string
}

// newCheck does once the work that every attempt would repeat.
func newCheck(probe *v1.Probe, target Target) check {
	var (
		prepared check
		err      error
	)
	switch {
	case probe.Exec != nil:
		prepared = execCheck(probe.Exec.Command, target, max(probe.TimeoutSeconds, 1))
	case probe.HTTPGet != nil:
		prepared, err = httpCheck(probe.HTTPGet, target)
	case probe.TCPSocket != nil:
		prepared, err = tcpCheck(probe.TCPSocket, target)
	case probe.GRPC != nil:
		prepared, err = grpcCheck(probe.GRPC, target)
	default:
		err = errors.New("it has none of exec, httpGet, tcpSocket and grpc")
	}
	if err != nil {
		return func(context.Context) (result, error) { return result{}, err }
	}
	return prepared
}

// execCheck never quotes the command: variables may have been expanded in it.
func execCheck(argv []string, target Target, timeoutSeconds int32) check {
	return func(ctx context.Context) (result, error) {
		var output cappedOutput
		code, err := target.Exec(ctx, argv, &output)
		switch {
		case err == nil && code == 0:
			return result{}, nil
		case ctx.Err() != nil && (err == nil || errors.Is(err, ctx.Err())):
			return result{failure: output.after(fmt.Sprintf("command timed out after %ds", timeoutSeconds))}, nil
		case err != nil:
			return result{}, err
		}
		return result{failure: output.after(exitedWith(code))}, nil
	}
}

func exitedWith(code int) string {
	return fmt.Sprintf("command exited with %d", code)
}

// cappedOutput keeps the start of what is written to it and swallows the rest, so that a talkative
// command neither blocks nor fails.
type cappedOutput struct {
	mu   sync.Mutex
	kept []byte
}

func (o *cappedOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = append(o.kept, p[:min(len(p), maxOutput-len(o.kept))]...)
	return len(p), nil
}

// after returns the summary, followed by the output if there is any.
func (o *cappedOutput) after(summary string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := strings.TrimSpace(strings.ToValidUTF8(string(o.kept), "?")); text != "" {
		return summary + ": " + text
	}
	return summary
}
