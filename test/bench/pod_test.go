//go:build privileged

package bench

import (
	"testing"
	"time"
)

var (
	podStart   = measure{"Manifest to first instruction", "ms", []Target{{0.25, "podman"}, {1.3, "floor"}}}
	initStart  = measure{"The same after three init containers", "ms", []Target{{0.45, "podman"}}}
	initAdded  = measure{"What the three add", "ms", []Target{{3, "floor (one pod)"}}}
	podRestart = measure{"Exit to first restart", "ms", []Target{{0.5, "podman"}}}
	podEdit    = measure{"Manifest edited to new version running", "ms", []Target{{0.05, "kubelet"}}}
)

func BenchmarkPod(b *testing.B) {
	b.Run("minilet", func(b *testing.B) {
		s, agent := newSuite(b), newMinilet(b)
		s.onePod(agent, newFloor(b, agent.node.Containerd), s.singles)
	})
	withPeer(b, "podman", func(b *testing.B) {
		// The second shows how much of minilet's lead is crun's.
		for _, podman := range []struct{ name, ociRuntime string }{{"podman", "runc"}, {"podman with crun", "crun"}} {
			b.Run(podman.ociRuntime, func(b *testing.B) {
				s := newSuite(b)
				s.onePod(newPodman(b, podman.name, podman.ociRuntime), nil, s.singles)
			})
		}
	})
	withPeer(b, "kubelet", func(b *testing.B) {
		s := newSuite(b)
		s.onePod(newKubelet(b), nil, s.slowSingles)
	})
}

// onePod takes turns with the floor, if there is one, so that a change in the machine's pace touches both alike.
func (s *suite) onePod(x *subject, bare *floor, rounds int) {
	for round := range rounds {
		plain := x.start(barePod, 1)
		s.record(podStart, x.name, milliseconds(plain))
		edited := x.edit()
		x.clear()

		initialized := x.start(initPod, 1)
		s.record(initStart, x.name, milliseconds(initialized))
		x.clear()

		// The kubelet looks once a second, so the exits are spread over one.
		life := 100*time.Millisecond + time.Second*time.Duration(round)/time.Duration(rounds)
		restarted := x.restart(life)
		x.clear()

		if bare != nil {
			least := milliseconds(bare.start(1))
			bare.clear()
			s.record(podStart, "floor", least)
			s.record(initAdded, x.name, milliseconds(initialized-plain))
			s.record(initAdded, "floor (one pod)", least)
		}
		s.record(podRestart, x.name, milliseconds(restarted))
		s.record(podEdit, x.name, milliseconds(edited))
	}
}
