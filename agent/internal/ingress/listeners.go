package ingress

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// inUse says whether anything listens on a port, at any address. It binds without listening, which takes nothing from a
// server that starts in that instant.
func inUse(p port) bool {
	taken := func(family int, address unix.Sockaddr) bool {
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return false // a kernel without IPv6
		}
		defer unix.Close(fd)
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil && errors.Is(unix.Bind(fd, address), unix.EADDRINUSE)
	}
	return taken(unix.AF_INET, &unix.SockaddrInet4{Port: int(p)}) || taken(unix.AF_INET6, &unix.SockaddrInet6{Port: int(p)})
}

// identifyListener reads the descriptors of every process, so it is called once for each holder. What it cannot find out stays empty.
func identifyListener(p port, pods []*v1.Pod) (found holder) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return found
	}
	sockets := listeningSockets(proc, p)
	processes, _ := proc.AllProcs()
	for _, process := range processes {
		targets, _ := process.FileDescriptorTargets()
		if !slices.ContainsFunc(targets, func(target string) bool { return sockets[target] }) {
			continue
		}
		found.Program, _ = process.Comm()
		groups, _ := process.Cgroups()
		for _, pod := range pods {
			// systemd's names have underscores for dashes.
			inPod := func(g procfs.Cgroup) bool {
				return strings.Contains(strings.ReplaceAll(g.Path, "_", "-"), "pod"+string(pod.UID))
			}
			if pod.UID != "" && slices.ContainsFunc(groups, inPod) {
				found.Workload = workloadOf(pod)
			}
		}
		break
	}
	return found
}

// listeningSockets has them as the links in /proc/PID/fd do.
func listeningSockets(proc procfs.FS, p port) map[string]bool {
	sockets := map[string]bool{}
	ipv4, _ := proc.NetTCP()  //nolint:staticcheck // Its successor needs inet_diag, which small kernels lack.
	ipv6, _ := proc.NetTCP6() //nolint:staticcheck // Likewise.
	for _, socket := range slices.Concat(ipv4, ipv6) {
		if socket.LocalPort == uint64(p) && socket.St == unix.BPF_TCP_LISTEN {
			sockets[fmt.Sprintf("socket:[%d]", socket.Inode)] = true
		}
	}
	return sockets
}
