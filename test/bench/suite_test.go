//go:build privileged

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"
)

func BenchmarkTargets(b *testing.B) {
	rows := newSuite(b, scale{starts: 21, crowds: 3, crowd: 110, window: 10 * time.Second}).run()
	must(b, report(os.Stdout, rows))
	for _, r := range rows {
		if r.missed() {
			b.Errorf("%s: %s", r.measure, r.verdict())
		}
	}
}

// This keeps the benchmark working between its runs. It judges no figure.
func TestEveryMeasureYieldsAReading(t *testing.T) {
	for _, r := range newSuite(t, scale{starts: 1, crowds: 1, crowd: 2, window: time.Millisecond}).run() {
		if len(r.samples) == 0 {
			t.Errorf("%s of %s has no samples", r.measure, r.subject)
		}
	}
}

// subject is something that runs pods. Each pod has one container that waits, on a bridge network.
type subject interface {
	fmt.Stringer
	// start returns the time from asking for the pods until the last has started.
	start(pods int) time.Duration
	// clear returns the time that it takes to remove all pods.
	clear() time.Duration
}

type scale struct {
	starts int           // samples of one pod's start
	crowds int           // samples of everything else
	crowd  int           // pods on a full node
	window time.Duration // one sample of CPU use
}

type suite struct {
	scale
	t        testing.TB
	floor    *floor
	minilet  *minilet
	subjects []subject // the floor first
}

func newSuite(t testing.TB, size scale) *suite {
	s := &suite{scale: size, t: t, floor: newFloor(t), minilet: newMinilet(t)}
	s.subjects = []subject{s.floor, s.minilet}
	for _, subject := range s.subjects { // The first pod pays for the image and the bridge.
		subject.start(1)
		subject.clear()
	}
	return s
}

func (s *suite) run() []row {
	empty := s.agentCost("no pods", 0)
	one, _ := s.startAndClear(1, s.starts)
	many, cleared := s.startAndClear(s.crowd, s.crowds)

	rows := s.compare("manifest to first instruction", one, 1.5)
	rows = append(rows, s.initContainers(one[s.floor])...)
	rows = append(rows, s.compare(fmt.Sprintf("%d pods started", s.crowd), many, 1.5)...)
	rows = append(rows, s.compare(fmt.Sprintf("%d pods removed", s.crowd), cleared, 0)...)
	rows = append(rows, empty...)
	rows = append(rows, s.crowdCost("idle", barePod, 0)...)
	return append(rows, s.crowdCost("probed each second", probedPod, 5)...)
}

// startAndClear has the subjects take turns, so that a change in the machine's pace touches all alike.
func (s *suite) startAndClear(pods, rounds int) (started, cleared map[subject]samples) {
	started, cleared = map[subject]samples{}, map[subject]samples{}
	for range rounds {
		for _, subject := range s.subjects {
			started[subject] = append(started[subject], subject.start(pods).Seconds())
			cleared[subject] = append(cleared[subject], subject.clear().Seconds())
		}
	}
	return started, cleared
}

// compare gives each subject a row. The limit is minilet's.
func (s *suite) compare(measure string, seconds map[subject]samples, limit float64) (rows []row) {
	for _, subject := range s.subjects {
		r := row{measure: measure, subject: subject.String(), unit: "s", samples: seconds[subject], floor: seconds[s.floor]}
		if subject == s.minilet {
			r.limit = limit
		}
		rows = append(rows, r)
	}
	return rows
}

func (s *suite) initContainers(bareStart samples) []row {
	var total, added samples
	for range s.starts {
		without := s.minilet.startWith(barePod, 1)
		s.minilet.clear()
		with := s.minilet.startWith(initPod, 1)
		s.minilet.clear()
		total, added = append(total, with.Seconds()), append(added, (with-without).Seconds())
	}
	return []row{
		{measure: "the same after 3 init containers", subject: s.minilet.String(), unit: "s", samples: total},
		{measure: "what the 3 add", subject: s.minilet.String(), unit: "s", samples: added, floor: bareStart, limit: 3},
	}
}

func (s *suite) crowdCost(state, spec string, cpuLimit float64) []row {
	s.minilet.startWith(spec, s.crowd)
	s.minilet.awaitReady()
	defer s.minilet.clear()
	return s.agentCost(fmt.Sprintf("%d pods %s", s.crowd, state), cpuLimit)
}

func (s *suite) agentCost(state string, cpuLimit float64) []row {
	agent := process{s.t, s.minilet.node.AgentPID()}
	time.Sleep(s.window / 2) // Start-up's last work is not what is measured.
	var cpu, memory samples
	for range s.crowds {
		cpu = append(cpu, agent.percentOfACore(s.window))
		memory = append(memory, agent.residentMiB())
	}
	return []row{
		{measure: "agent's CPU, " + state, subject: s.minilet.String(), unit: "%", samples: cpu, limit: cpuLimit},
		{measure: "agent's RSS, " + state, subject: s.minilet.String(), unit: "MiB", samples: memory},
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
