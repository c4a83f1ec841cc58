package pod

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/assign"
	"github.com/minilet/minilet/runtime"
	"github.com/minilet/minilet/runtime/images"
)

var (
	testBackoff = Backoff{Initial: 10 * time.Second, Max: 40 * time.Second}
	testImage   = &images.Image{Name: "app", ID: "app@digest"}
	dawn        = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// world plays the worker, the disk and containerd for a state, with a clock that it moves itself.
type world struct {
	*state
	t   *testing.T
	now time.Time

	wanted []step
	wake   time.Time
	disk   []byte // the saved record
	saving []byte
	saves  int
	gone   bool

	processes map[runKey]*process
	story     []string // such as "5s start main"
	// obeysSignal, if set, says which processes exit with 0 at the stop signal.
	obeysSignal func(container string) bool
}

type runKey struct {
	container int
	attempt   int32
}

type process struct {
	started bool
	exit    *runtime.Exit
}

func newWorld(t *testing.T, spec v1.PodSpec) *world {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pod", UID: "uid"}, Spec: spec}
	w := &world{t: t, now: dawn, processes: map[runKey]*process{}, obeysSignal: func(string) bool { return true }}
	w.state = newState(record{
		Version: recordVersion, Boot: "boot", Pod: pod, Containers: noHistory(&spec),
	}, testBackoff)
	w.admit(spec, assign.Share{}, w.now)
	return w
}

// worldOf takes a spec in YAML that is indented with tabs, and settles it.
func worldOf(t *testing.T, text string) *world {
	t.Helper()
	spec := v1.PodSpec{RestartPolicy: v1.RestartPolicyAlways}
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", "")), &spec); err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, spec)
	w.settle()
	return w
}

func (w *world) encode() []byte {
	encoded, err := json.Marshal(w.record)
	if err != nil {
		w.t.Fatal(err)
	}
	return encoded
}

func (w *world) stored() record {
	r, err := decodeRecord(w.disk, "uid")
	if err != nil {
		w.t.Fatal(err)
	}
	return r
}

func (w *world) replan() {
	if w.gone {
		w.wanted, w.wake = nil, time.Time{}
		return
	}
	w.advance(w.now)
	w.setDurable(slices.Equal(w.encode(), w.disk))
	w.wanted, w.wake = plan(w.state, w.now)
	for _, st := range w.wanted {
		if !w.busy[st] {
			w.busy[st] = true
			w.begin(st)
		}
	}
}

// begin checks the orders that the package promises.
func (w *world) begin(st step) {
	switch st.verb {
	case save:
		w.saving = w.encode()
		w.saves++
	case start:
		if r := newState(w.stored(), testBackoff).historyOf(st.container).Current; r == nil || r.Attempt != st.attempt {
			w.t.Fatalf("%v is not on disk when it starts", st)
		}
	case release:
		if !w.failing(step{verb: save}) && !newState(w.stored(), testBackoff).runOf(st).exited() {
			w.t.Fatalf("%v comes before the exit is on disk", st)
		}
	case tearDown:
		for key, p := range w.processes {
			if p.started && p.exit == nil {
				w.t.Fatalf("the sandbox is removed under running container %v", key)
			}
		}
	case preStop, postStart:
		w.tell(string(st.verb), st)
	default:
	}
}

func (w *world) tell(what string, st step) {
	w.story = append(w.story, fmt.Sprintf("%v %s %s", w.now.Sub(dawn), what, w.container(st.container).Name))
}

// completable lists the steps under way that would return now by themselves.
func (w *world) completable() (steps []step) {
	for st := range w.busy {
		p := w.processes[runKey{st.container, st.attempt}]
		switch st.verb {
		case postStart, preStop, probeStartup, probeLiveness, probeReadiness:
			if slices.Contains(w.wanted, st) {
				continue
			}
		case await:
			if p != nil && p.exit == nil {
				continue
			}
		case kill:
			if (p == nil || p.exit != nil) && slices.Contains(w.wanted, st) {
				continue
			}
		default:
		}
		steps = append(steps, st)
	}
	slices.SortFunc(steps, func(a, b step) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return steps
}

func (w *world) complete(st step) {
	delete(w.busy, st)
	delete(w.faults, st)
	switch st.verb {
	case save:
		w.disk = w.saving
	case prepare:
		w.prepared = true
	case connect:
		w.Sandbox = connected
	case mount:
		w.mounted = w.inputs
	case unlist:
		w.unlisted = true
	case vacate:
		clear(w.processes)
		w.sandboxGone(unconnected)
	case tearDown:
		clear(w.processes)
		w.sandboxGone(removed)
	case forget:
		w.gone = true
	default:
		w.completeRunStep(st)
	}
}

func (w *world) completeRunStep(st step) {
	key := runKey{st.container, st.attempt}
	p := w.processes[key]
	switch st.verb {
	case create:
		if p == nil {
			w.processes[key] = &process{}
		}
		w.created(st.container, testImage)
	case start:
		if !p.started {
			p.started = true
			w.tell("start", st)
		}
		w.started(st.container, w.now)
	case await:
		w.exited(st.container, *p.exit, w.now)
	case terminate:
		w.tell("signal", st)
		w.runOf(st).SignalledAt = w.now
		if w.obeysSignal(w.container(st.container).Name) {
			p.end(0, w.now)
		}
	case kill:
		if p != nil && p.exit == nil {
			w.tell("kill", st)
			p.end(137, w.now)
		}
	case divert:
		w.runOf(st).markDiverted(w.now)
	case release:
		w.runOf(st).released("")
	default:
	}
}

func (p *process) end(code int32, now time.Time) {
	if p.exit == nil {
		p.exit = &runtime.Exit{Code: code, At: now, Reason: "Exited"}
	}
}

// settle completes steps until only those are left that wait for something.
func (w *world) settle() {
	w.t.Helper()
	for range 1000 {
		w.replan()
		steps := w.completable()
		if len(steps) == 0 {
			return
		}
		w.complete(steps[0])
	}
	w.t.Fatalf("the plan does not settle: %v", w.wanted)
}

// finish completes steps in the order given. Each must be under way by its turn.
func (w *world) finish(steps ...step) {
	w.t.Helper()
	for _, st := range steps {
		if w.replan(); !w.busy[st] {
			w.t.Fatalf("%v is not under way, but %v", st, w.wanted)
		}
		w.complete(st)
	}
	w.replan()
}

// pass moves the clock, stopping wherever the plan has asked to be woken.
func (w *world) pass(d time.Duration) {
	w.t.Helper()
	end := w.now.Add(d)
	for w.settle(); !w.wake.IsZero() && !w.wake.After(end); w.settle() {
		w.now = w.wake
	}
	w.now = end
}

func (w *world) index(name string) int {
	for i := range w.containerCount() {
		if w.container(i).Name == name {
			return i
		}
	}
	panic("no container " + name)
}

func (w *world) exit(name string, code int32) {
	w.t.Helper()
	i := w.index(name)
	if !w.current(i).running() {
		w.t.Fatalf("%s does not run; so far: %q", name, w.story)
	}
	w.processes[runKey{i, w.current(i).Attempt}].end(code, w.now)
	w.settle()
}

// crash loses all but the disk and the processes.
func (w *world) crash(boot string) {
	w.state = newState(w.stored(), testBackoff)
	if boot != w.Boot || w.Ending != nil && w.Ending.Cause == suspended {
		clear(w.processes)
	}
	w.resume(boot, w.now)
}

func (w *world) reboot() {
	w.crash(w.Boot + "+")
	w.settle()
}

// expect compares, and clears, the story so far.
func (w *world) expect(story ...string) {
	w.t.Helper()
	if !slices.Equal(w.story, story) {
		w.t.Fatalf("the story is\n%q, not\n%q", w.story, story)
	}
	w.story = nil
}

func (w *world) expectPhase(phase v1.PodPhase) {
	w.t.Helper()
	if w.phase() != phase {
		w.t.Fatalf("the phase is %s, not %s", w.phase(), phase)
	}
}

func (w *world) statusOf(name string) v1.ContainerStatus {
	return w.containerStatus(w.view(nil), w.index(name))
}
