package cgroups

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// OOMKills returns the baseline for OOMKilled. Take it before a container starts.
func (t *Tree) OOMKills(pod *v1.Pod) uint64 {
	if t.unified {
		kills, _ := t.oomKills(t.podPath(pod))
		return kills
	}
	// On v1 a cgroup does not count its children's kills, so the next counter up is the machine's.
	counters, _ := readTable(t.proc, "vmstat")
	return unsigned(counters.get("oom_kill"))
}

// OOMKilled reports whether the kernel killed a process of the container for want of memory.
//
// systemd removes a scope, and its counter, as soon as it is empty. The answer then comes from a
// counter that neighbours share, each of whose kills explains one exit. So ask once, and only about
// a container that died of SIGKILL.
func (t *Tree) OOMKilled(pod *v1.Pod, id string, baseline uint64) bool {
	kills, err := t.oomKills(t.containerPath(pod, id))
	if err == nil && kills == 0 || err != nil && !t.unified && t.driver != Systemd {
		return false
	}
	unexplained := t.explainKill(pod, baseline)
	return err == nil || unexplained
}

// explainedKills is how far each shared counter has been accounted for: a pod's on v2, and the machine's, under "", on v1.
type explainedKills struct {
	mu sync.Mutex
	to map[types.UID]uint64
}

// explainKill accounts for a kill since baseline, if there is one that no other container has accounted for.
func (t *Tree) explainKill(pod *v1.Pod, baseline uint64) bool {
	e := &t.explained
	e.mu.Lock()
	defer e.mu.Unlock()
	var counter types.UID
	if t.unified {
		counter = pod.UID
	}
	kills, known := t.OOMKills(pod), max(baseline, e.to[counter])
	if kills <= known {
		return false
	}
	if !t.unified {
		kills = known + 1 // v2 counts every process of the container, and v1 kills only one
	}
	if e.to == nil {
		e.to = map[types.UID]uint64{}
	}
	e.to[counter] = kills
	return true
}

func (e *explainedKills) forget(uid types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.to, uid)
}

func (h *host) oomKills(path string) (uint64, error) {
	file := "memory.oom_control"
	if h.unified {
		file = "memory.events"
	}
	events, err := readTable(h.dir("memory", path), file)
	return unsigned(events.get("oom_kill")), err
}
