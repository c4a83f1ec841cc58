package runtime

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/minilet/minilet/runtime/internal/failure"
)

// The shim passes on the OCI runtime's complaints as text alone, so text is what tells them apart.

// startedBefore recognises runc and crun finding the work done: the shim takes a start that a crash
// cut short for one that failed.
func startedBefore(err error) bool {
	return mentions(err, "already running container", "container that has stopped", "process is already dead",
		"exec.fifo", "is not running", "cannot start a running process", "cannot start a stopped process")
}

func refusedByOCIRuntime(err error) bool { return mentions(err, "OCI runtime ") }

// refusal classifies the OCI runtime's error, less the layers of wrapping that say nothing to a user.
func refusal(err error) error {
	message := strings.TrimSuffix(status.Convert(err).Message(), ": unknown")
	if _, cause, ok := strings.Cut(message, "log.json: no such file or directory): "); ok && mentions(err, "exec: \"", "fork/exec ") {
		return failure.Configf("containerd cannot run the OCI runtime; install it: %s", cause)
	}
	return failure.Classify(ErrStart, errors.New(message[max(0, strings.Index(message, "OCI runtime ")):]))
}

func mentions(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// redactEnv takes the values of environment variables out of an OCI runtime's refusal: they may come from Secrets.
func redactEnv(err error, env []string) error {
	const shortestRedacted = 6 // shorter values would match the message's own words
	if !errors.Is(err, ErrStart) {
		return err
	}
	message := err.Error()
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); len(value) >= shortestRedacted {
			quoted := strconv.Quote(value)
			message = strings.NewReplacer(value, "$("+name+")", quoted[1:len(quoted)-1], "$("+name+")").Replace(message)
		}
	}
	return failure.Classify(ErrStart, errors.New(message))
}
