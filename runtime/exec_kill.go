package runtime

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxFamilySweeps bounds the chase after a family that forks faster than it is stopped.
const maxFamilySweeps = 16

// killFamily kills an exec process, its session, and the descendants of both.
// containerd can signal only the one process, or the whole container.
//
// It stops them all before it kills any, so that none forks or is orphaned out of sight. A process
// outside the container is never touched, whatever has become of the PID.
func killFamily(leader int, containerID string) {
	session, family := execSession(leader), map[int]bool{}
	for range maxFamilySweeps {
		before := len(family)
		for _, p := range hostProcesses() {
			related := p.pid == leader || p.session == session || family[p.parent]
			if related && !family[p.pid] && inContainer(p.pid, containerID) {
				family[p.pid] = true
				_ = unix.Kill(p.pid, unix.SIGSTOP) // it may have ended
			}
		}
		if len(family) == before {
			break
		}
	}
	for pid := range family {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// execSession returns the session that the OCI runtime made for an exec process. runc makes the
// process its leader; crun leaves that to a parent that has exited since.
func execSession(pid int) int {
	if session, err := unix.Getsid(pid); err == nil && session > 0 && errors.Is(unix.Kill(session, 0), unix.ESRCH) {
		return session
	}
	return pid
}

type hostProcess struct{ pid, parent, session int }

// hostProcesses leaves out the processes that end while it reads.
func hostProcesses() []hostProcess {
	entries, _ := os.ReadDir("/proc")
	var processes []hostProcess
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields follow the command's name, which is in brackets and may hold anything.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 4 {
			continue
		}
		parent, _ := strconv.Atoi(string(fields[1]))
		session, _ := strconv.Atoi(string(fields[3]))
		processes = append(processes, hostProcess{pid, parent, session})
	}
	return processes
}

// inContainer goes by the process's cgroup, which has the container's ID in its name under either driver.
func inContainer(pid int, containerID string) bool {
	cgroup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return bytes.Contains(cgroup, []byte(containerID))
}

// processesWith finds processes by a piece of their command line, in which NUL ends each word.
func processesWith(piece string) []int {
	var found []int
	for _, p := range hostProcesses() {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.pid)); bytes.Contains(command, []byte(piece)) {
			found = append(found, p.pid)
		}
	}
	return found
}
