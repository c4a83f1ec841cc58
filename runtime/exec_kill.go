package runtime

import (
	"errors"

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
