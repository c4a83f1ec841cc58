package node

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// LogKeepers returns the process IDs of the node's log keepers, of which there should be at most one.
func (n *Node) LogKeepers() []int { return processesOf("minilet-logs", n.LogDir) }

// TrafficProcesses returns the IDs of the processes for DNS and Ingress. There are two while an upgrade's old one has connections.
func (n *Node) TrafficProcesses() []int { return processesOf("minilet-traffic", n.RunDir+"/traffic") }

func processesOf(name, argument string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		command, _ := os.ReadFile(file) // empty if it has ended
		if strings.HasPrefix(string(command), name+"\x00"+argument+"\x00") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// KillLogKeeper sends SIGKILL, and waits until the process has ended. An agent that runs starts another.
func (n *Node) KillLogKeeper() {
	n.t.Helper()
	keepers := n.LogKeepers()
	if len(keepers) != 1 {
		n.t.Fatalf("the log keepers are %v", keepers)
	}
	n.must(syscall.Kill(keepers[0], syscall.SIGKILL))
	n.Eventually(func() error {
		if slices.Contains(n.LogKeepers(), keepers[0]) {
			return errors.New("the log keeper has not ended")
		}
		return nil
	})
}
