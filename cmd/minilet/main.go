// Minilet is a node agent that runs Kubernetes pod specs through containerd, and the CLI that talks to it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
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
	fmt.Fprintln(stderr, "error:", err)
	return 1
}
