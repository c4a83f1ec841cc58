package pod

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/node"
)

// Random pods live through steps that finish in any order or fail, exits, probes, crashes, reboots and evictions.
// Beside the orders that world.begin checks, nothing starts out of turn, a result is final, and deletion always ends it.
func TestAnyPodKeepsItsPromisesThroughAnyMishaps(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w := newWorld(t, randomSpec(random))
			w.obeysSignal = func(string) bool { return random.IntN(2) == 0 }
			var result v1.PodPhase
			for range 200 {
				if w.replan(); w.gone {
					return
				}
				w.checkTurns()
				if phase := w.phase(); result != "" && phase != result {
					t.Fatalf("a pod that was shown as %s is %s", result, phase)
				} else if w.durable && w.terminal() {
					result = phase
				}
				w.mishap(random)
			}
			if w.replan(); w.gone {
				return
			}
			if w.Ending != nil && w.Ending.Cause == suspended {
				w.settle()
				w.reboot()
			}
			w.delete(w.gracePeriod(), w.now)
			if w.pass(w.gracePeriod() + minimumGrace + 3*stepBackoff.Max); !w.gone {
				t.Fatalf("the pod outlives its deletion: wanted %v, faults %v", w.wanted, w.faults)
			}
		})
	}
}

func randomSpec(random *rand.Rand) v1.PodSpec {
	policies := []v1.RestartPolicy{v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever}
	spec := v1.PodSpec{RestartPolicy: policies[random.IntN(3)]}
	longRunning := func(name string) v1.Container {
		c := v1.Container{Name: name, Lifecycle: &v1.Lifecycle{}}
		for _, probe := range []**v1.Probe{&c.StartupProbe, &c.LivenessProbe, &c.ReadinessProbe} {
			if random.IntN(3) == 0 {
				*probe = &v1.Probe{}
			}
		}
		for _, hook := range []**v1.LifecycleHandler{&c.Lifecycle.PostStart, &c.Lifecycle.PreStop} {
			if random.IntN(3) == 0 {
				*hook = &v1.LifecycleHandler{}
			}
		}
		return c
	}
	for i := range random.IntN(4) {
		c := v1.Container{Name: fmt.Sprint("init", i)}
		if random.IntN(2) == 0 {
			c = longRunning(c.Name)
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		spec.InitContainers = append(spec.InitContainers, c)
	}
	for i := range 1 + random.IntN(3) {
		spec.Containers = append(spec.Containers, longRunning(fmt.Sprint("app", i)))
	}
	return spec
}

func (w *world) checkTurns() {
	for key, p := range w.processes {
		if !p.started {
			continue
		}
		for i := range min(key.container, w.inits()) {
			if !w.isSidecar(i) && !w.passed(i) {
				w.t.Fatalf("%v has started before init container %d succeeded", key, i)
			}
		}
		if next := w.processes[runKey{key.container, key.attempt + 1}]; next != nil && p.exit == nil {
			w.t.Fatalf("%v runs beside its next run", key)
		}
		if key.attempt > 0 && w.policy(key.container) == v1.RestartPolicyNever {
			w.t.Fatalf("%v has run twice", key)
		}
	}
}

func (w *world) mishap(random *rand.Rand) {
	steps, i := w.completable(), random.IntN(len(w.Containers))
	r := w.current(i)
	switch dice := random.IntN(200); {
	case dice < 140 && len(steps) > 0:
		w.complete(steps[random.IntN(len(steps))])
	case dice < 146 && len(steps) > 0:
		// A failed save is left out: it suspends the promises.
		if st := steps[random.IntN(len(steps))]; st.verb != save && st.verb != await {
			delete(w.busy, st)
			w.fail(st, "", "failed", w.inputs, w.now)
		}
	case dice < 170 && r.running():
		w.judge(random, i, r)
	case dice < 190:
		w.now = w.now.Add(time.Duration(random.IntN(20)) * time.Second)
	case dice < 196 && w.disk != nil:
		w.crash(w.Boot)
	case dice == 196 && w.disk != nil:
		w.crash(w.Boot + "+")
	case dice == 197 && random.IntN(3) == 0:
		w.suspend(10*time.Second, w.now)
	case dice == 198 && random.IntN(3) == 0:
		w.evict(node.Eviction{Reason: "Evicted", Abrupt: random.IntN(2) == 0}, w.now)
	}
}

// judge ends a run, or gives it the result of a hook or probe.
func (w *world) judge(random *rand.Rand, i int, r *run) {
	asked := func(v verb) bool { return slices.Contains(w.wanted, step{v, i, r.Attempt}) }
	switch {
	case asked(preStop):
		r.PreStopped = true
	case asked(postStart):
		w.postStarted(i)
	case asked(probeStartup):
		r.Up = true
	case asked(probeLiveness) && random.IntN(2) == 0:
		w.markForStop(r, nil, w.now)
	default:
		w.processes[runKey{i, r.Attempt}].end(random.Int32N(3)/2, w.now)
	}
}
