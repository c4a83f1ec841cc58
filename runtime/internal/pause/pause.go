// Package pause turns the program that imports it into PID 1 of a pod's shared process namespace,
// when it is started under the name Path. So the pause process needs no image.
//
// It imports next to nothing, and so takes over before most of the program has been initialised.
package pause

import (
	"math"
	"os"
	"os/signal"
	"time"
)

// Path is where the program is mounted in the pause container. Pods know PID 1 by this name.
const Path = "/pause"

func init() {
	if os.Getpid() != 1 || os.Args[0] != Path {
		return
	}
	// With SIGCHLD ignored, the kernel reaps the orphans. With the others ignored, no container
	// can end its neighbours by signalling PID 1.
	signal.Ignore()
	for {
		time.Sleep(math.MaxInt64)
	}
}
