package cgroups

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Stats is a fuller reading than Usage, for monitoring. Reading a cgroup that does not exist gives fs.ErrNotExist.
type Stats struct {
	Usage
	Path string // below the hierarchy's mount

	UserCPU, SystemCPU time.Duration
	// Periods counts the CPUPeriods in which the cgroup has run under a quota, and ThrottledPeriods those in which it ran out.
	Periods, ThrottledPeriods int64
	Throttled                 time.Duration

	Cache, MappedFile int64 // bytes
	OOMKills          uint64
}

// PodStats reads a pod.
func (t *Tree) PodStats(pod *v1.Pod) (Stats, error) { return t.stats(t.podPath(pod)) }

// ContainerStats reads the container with the given ID.
func (t *Tree) ContainerStats(pod *v1.Pod, id string) (Stats, error) {
	return t.stats(t.containerPath(pod, id))
}

func (h *host) stats(path string) (Stats, error) {
	usage, err := h.usage(path)
	if err != nil {
		return Stats{}, err
	}
	cpu, cpuErr := readTable(h.dir("cpu", path), "cpu.stat")
	memory, memoryErr := readTable(h.dir("memory", path), "memory.stat")
	kills, killsErr := h.oomKills(path)
	s := Stats{Usage: usage, Path: path, Periods: cpu.get("nr_periods"), ThrottledPeriods: cpu.get("nr_throttled"), OOMKills: kills}
	if h.unified {
		s.UserCPU, s.SystemCPU = time.Duration(cpu.get("user_usec"))*time.Microsecond, time.Duration(cpu.get("system_usec"))*time.Microsecond
		s.Throttled = time.Duration(cpu.get("throttled_usec")) * time.Microsecond
		s.Cache, s.MappedFile = memory.get("file"), memory.get("file_mapped")
	} else {
		const tick = 10 * time.Millisecond // USER_HZ
		var ticks table
		ticks, err = readTable(h.dir("cpuacct", path), "cpuacct.stat")
		s.UserCPU, s.SystemCPU = time.Duration(ticks.get("user"))*tick, time.Duration(ticks.get("system"))*tick
		s.Throttled = time.Duration(cpu.get("throttled_time"))
		s.Cache, s.MappedFile = memory.get("total_cache"), memory.get("total_mapped_file")
	}
	if err := cmp.Or(cpuErr, memoryErr, killsErr, err); err != nil {
		return Stats{}, readingError(path, err)
	}
	return s, nil
}
