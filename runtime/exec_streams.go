package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/fifo"
	"golang.org/x/sys/unix"
)

// A child left in the background holds a stream open for as long as it lives. So once the process has ended, more output
// is waited for only outputLinger at a time, and totalLinger in all. The time that the caller takes over it does not count.
const (
	outputLinger = 500 * time.Millisecond
	totalLinger  = 3 * time.Second
	// lastLinger follows a silence, once the shim has shown that it is not just short of CPU.
	lastLinger = 50 * time.Millisecond
)

// lastOutputBytes has room for all that a process can leave in its pipe and in the shim.
const lastOutputBytes = 1 << 20

// execPrefix begins the ID of an exec process, which also names the folder of its FIFOs.
const execPrefix = "exec-"

// execStreams are the FIFOs between the shim and the caller of Exec.
type execStreams struct {
	dir                   string
	stdin, stdout, stderr string // "" for one that is not used
	outputs               []execOutput
	ended                 atomic.Bool   // the process has
	copied                chan struct{} // closed when the outputs have ended too
}

type execOutput struct {
	from *os.File
	to   io.Writer // nil drops it
}

func openExecStreams(dir string, p Process) (*execStreams, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	s := &execStreams{dir: dir, copied: make(chan struct{})}
	var err error
	s.stdout, err = s.addOutput("stdout", p.Stdout)
	if err == nil && !p.TTY {
		s.stderr, err = s.addOutput("stderr", p.Stderr)
	}
	if err == nil && p.Stdin != nil {
		s.stdin = filepath.Join(dir, "stdin")
		err = unix.Mkfifo(s.stdin, 0o600)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *execStreams) addOutput(name string, to io.Writer) (path string, err error) {
	path = filepath.Join(s.dir, name)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return "", err
	}
	from, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	s.outputs = append(s.outputs, execOutput{from, to})
	return path, nil
}

// copyOutput must follow the start of the process: until the shim has opened a FIFO, it reads as ended.
// Once ctx ends the output is read and dropped, so that the shim is not left blocked.
func (s *execStreams) copyOutput(ctx context.Context, fail func(error), awaitShim func()) {
	var copies sync.WaitGroup
	var writing sync.Mutex // Stdout and Stderr may be the same writer
	for _, output := range s.outputs {
		copies.Go(func() {
			buffer := make([]byte, 16<<10)
			for lingered := time.Duration(0); lingered < totalLinger; {
				ended, began := s.ended.Load(), time.Now()
				if ended {
					output.linger(outputLinger)
				}
				n, err := output.from.Read(buffer)
				if ended {
					lingered += min(time.Since(began), outputLinger)
				}
				if errors.Is(err, os.ErrDeadlineExceeded) {
					awaitShim()
					output.linger(lastLinger)
					n, err = output.from.Read(buffer)
				}
				if err != nil {
					return
				}
				writing.Lock()
				if output.to != nil && ctx.Err() == nil {
					if _, err := output.to.Write(buffer[:n]); err != nil {
						fail(fmt.Errorf("pass on the command's output: %w", err))
					}
				}
				writing.Unlock()
			}
		})
	}
	go func() {
		copies.Wait()
		close(s.copied)
	}()
}

func (o execOutput) linger(d time.Duration) {
	_ = o.from.SetReadDeadline(time.Now().Add(d)) // fails only once the FIFO is closed
}

// takeRest lets the shim pass on all that it has of an ended process. It would drop that if the container went before a
// slow caller had caught up.
func (o execOutput) takeRest() {
	if file, err := o.from.SyscallConn(); err == nil {
		_ = file.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, lastOutputBytes) }) // or it keeps its size
	}
}

// feed copies input to the process, until either of them or ctx ends.
func (s *execStreams) feed(ctx context.Context, input io.Reader) {
	// This open waits for the shim's, so nothing is written to a FIFO that nobody holds.
	to, err := fifo.OpenFifo(ctx, s.stdin, unix.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer to.Close()
	defer context.AfterFunc(ctx, func() { to.Close() })()
	_, _ = io.Copy(to, input) // a process need not read all of its input
}

// drain waits for the output of a process that has ended, however slowly the caller takes it.
func (s *execStreams) drain(ctx context.Context) {
	s.ended.Store(true)
	for _, output := range s.outputs {
		output.takeRest()
		output.linger(outputLinger)
	}
	select {
	case <-s.copied:
	case <-ctx.Done():
	}
}

// abandon is drain for a process that was killed: it does not wait long for a writer that is stuck.
func (s *execStreams) abandon() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*outputLinger)
	defer cancel()
	s.drain(ctx)
}

func (s *execStreams) close() {
	for _, output := range s.outputs {
		output.from.Close()
	}
	_ = os.RemoveAll(s.dir) // what stays goes with the run's folder
}
