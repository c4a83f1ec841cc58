package runtime

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/sandbox"
)

// endOrphanedExecs kills the exec processes of an earlier agent, in the background: nobody has their output or their
// timeout any more, and a hook would run beside its repetition.
func (r *Runtime) endOrphanedExecs() {
	found, _ := fs.Glob(os.DirFS(sandbox.Root(r.cfg.RunDir)), "*/runs/*/*/"+execPrefix+"*") // the pattern is valid
	for _, path := range found {
		parts := strings.Split(path, "/")
		attempt, _ := strconv.ParseInt(parts[3], 10, 32) // runDir has written it
		container := containerID(types.UID(parts[0]), parts[2], int32(attempt))
		e := &execution{runtime: r, tasks: r.client.TaskService(), container: container, id: parts[4]}
		go e.endOrphan(filepath.Join(sandbox.Root(r.cfg.RunDir), path))
	}
}

// endOrphan holds the process's output open meanwhile. If the agent ended as the process was starting, the shim waits 30 s
// for a reader. It starts nothing else in that time, and then loses track of the process.
func (e *execution) endOrphan(dir string) {
	for _, name := range []string{"stdout", "stderr"} {
		if reader, err := os.OpenFile(filepath.Join(dir, name), os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
			defer reader.Close()
		}
	}
	if e.end(context.Background()) == nil {
		_ = os.RemoveAll(dir) // what stays is for the next agent, or goes with the run's folder
	}
}
