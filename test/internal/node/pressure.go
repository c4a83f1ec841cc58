package node

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// PodMemory limits all pods together to so many MiB, by reserving the rest of the machine.
func PodMemory(mebibytes int64) Option {
	return func(n *Node) {
		var machine unix.Sysinfo_t
		n.must(unix.Sysinfo(&machine))
		n.Flags = append(n.Flags, fmt.Sprint("--system-reserved=memory=", int64(machine.Totalram)*int64(machine.Unit)-mebibytes<<20))
	}
}

// MountSmallDisk returns the folder of a new file system, so that filling it harms nothing else. It lasts as long as the
// test's throwaway host.
func (n *Node) MountSmallDisk(mebibytes, inodes int) string {
	n.t.Helper()
	disk, err := os.MkdirTemp("/var/lib", "disk-")
	n.must(err)
	n.must(unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprintf("size=%dm,nr_inodes=%d,mode=755", mebibytes, inodes)))
	return disk
}

// UseSmallDisk moves the state and the logs of a Stopped node, and the images of a PrivateContainerd, to a small disk,
// and returns its folder.
func (n *Node) UseSmallDisk(mebibytes, inodes int) string {
	n.t.Helper()
	disk := n.MountSmallDisk(mebibytes, inodes)
	n.StateDir, n.LogDir = disk+"/state", disk+"/logs"
	return disk
}

// FillDisk leaves so many MiB of a small disk free, with data that is no pod's.
func (n *Node) FillDisk(disk string, leave int64) (undo func()) {
	n.t.Helper()
	var stat unix.Statfs_t
	n.must(unix.Statfs(disk, &stat))
	file, err := os.Create(disk + "/other")
	n.must(err)
	defer file.Close()
	n.must(unix.Fallocate(int(file.Fd()), 0, 0, int64(stat.Bavail)*stat.Bsize-leave<<20))
	return func() { n.must(os.Remove(file.Name())) }
}

// PodPIDs limits all pods together to so many processes and threads, by reserving the rest of the machine's.
func PodPIDs(count int) Option {
	return func(n *Node) {
		machine := math.MaxInt
		for _, file := range []string{"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"} {
			limit, err := strconv.Atoi(strings.TrimSpace(n.ReadFile(file)))
			n.must(err)
			machine = min(machine, limit)
		}
		n.Flags = append(n.Flags, fmt.Sprint("--system-reserved=pid=", machine-count))
	}
}
