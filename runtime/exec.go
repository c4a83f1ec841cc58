package runtime

import "io"

// Process is a command to run inside a container. Any of its streams may be nil.
type Process struct {
	Argv           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool // with a terminal, all output goes to Stdout
	Resize         <-chan WindowSize
}

// WindowSize is the size of a terminal, in characters.
type WindowSize struct{ Width, Height uint16 }
