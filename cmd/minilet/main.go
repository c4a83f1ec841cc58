// Minilet is a node agent that runs Kubernetes pod specs through containerd, and the CLI that talks to it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
	"github.com/minilet/minilet/cmd/minilet/internal/text"
)

func main() {
	os.Exit(report(os.Stderr, newRootCommand().Execute()))
}

// exitCode is the error of a command that has already said all it has to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// report prints a command's error, and returns the process's exit code.
func report(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if several, ok := err.(interface{ Unwrap() []error }); ok && isPlainJoin(err, several.Unwrap()) {
		for _, err := range several.Unwrap() {
			report(stderr, err)
		}
		return 1
	}
	prefix := "error"
	if reason := apierrors.ReasonForError(err); reason != metav1.StatusReasonUnknown {
		prefix = fmt.Sprintf("Error from server (%s)", reason)
	}
	fmt.Fprintf(stderr, "%s: %s\n", prefix, explain(err))
	return 1
}

// isPlainJoin says whether err is its parts and no more, so that each can be told on a line of its own.
func isPlainJoin(err error, parts []error) bool {
	joined := errors.Join(parts...)
	return joined != nil && joined.Error() == err.Error()
}

// explain words an error for a terminal.
func explain(err error) string {
	if unreachable, ok := errors.AsType[*client.UnreachableError](err); ok {
		err = unreachable // without the URL, which would only mislead
	}
	return strings.Join(text.EscapeLines(err.Error()), "\n")
}
