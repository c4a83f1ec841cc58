//go:build privileged

package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	// writeBackPeriod is how long Linux leaves a page dirty by default. A machine's own setting may be far from that.
	writeBackPeriod = 30 * time.Second

	chattyPods = 5
	// Each prints a line of 81 bytes a second, which makes 1.4 MiB an hour in all.
	chattyPod = `containers: [{name: main, command: [sh, -c, 'trap exit TERM; while :; do printf "%080d\n" 0; sleep 1; done']}]`

	everyMinute = `{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick}, spec: {schedule: "* * * * *", jobTemplate: {spec: {template: {spec: {
		restartPolicy: Never, containers: [{name: main, image: %s, command: [echo, tick]}]}}}}}}`
	// historyLimit is how many finished Jobs a CronJob keeps. Only after so many does each run also delete one.
	historyLimit = 3

	lastRelease = "last release"
	plainFiles  = "appending to five files"
)

var (
	idleWear    = measure{"Written by an idle node", "MiB an hour", []Target{{Limit: 0.5}}}
	cronJobWear = measure{"Written by a CronJob that runs each minute", "MiB an hour", []Target{{Limit: 25}}}
	logWear     = measure{"Written for 1.4 MiB of logs an hour", "MiB an hour", []Target{{Limit: 10}}}
)

// A wearCase is one subject under one load, which begin starts on a disk.
type wearCase struct {
	measure measure
	subject string
	begin   func(s *suite, disk ext4Disk, subject string)
}

var wearCases = []wearCase{
	{idleWear, "minilet", (*suite).beginIdling},
	{idleWear, lastRelease, (*suite).beginIdling},
	{cronJobWear, "minilet", (*suite).beginCronJob},
	{cronJobWear, lastRelease, (*suite).beginCronJob},
	{logWear, "minilet", (*suite).beginLogging},
	{logWear, lastRelease, (*suite).beginLogging},
	{logWear, plainFiles, (*suite).beginAppending},
}

var (
	ownWearCase = flag.Int("wear-case", -1, "the `index` of the case for which BenchmarkWear has made this host")
	wearFigure  = regexp.MustCompile(`wear: (\S+)`)
)

// Bytes hardly depend on the machine's load, so the cases run side by side, each in a host of its own.
func BenchmarkWear(b *testing.B) {
	s := newSuite(b)
	if *ownWearCase >= 0 {
		c, disk := wearCases[*ownWearCase], newExt4Disk(b)
		c.begin(s, disk, c.subject)
		minutes := max(1, int(2*s.idle/time.Minute)) // whole ones, for the CronJob
		fmt.Println("wear:", disk.mebibytesAnHour(writeBackPeriod, minutes*int(time.Minute/writeBackPeriod)))
		return
	}
	if *releaseProgram == "" {
		b.Fatal("-release is missing; `make bench` builds the last release and passes it")
	}
	figures, command := make([]float64, len(wearCases)), testhost.Command(b)
	var hosts errgroup.Group
	for i := range wearCases {
		hosts.Go(func() (err error) {
			figures[i], err = wearInOwnHost(b.Context(), command, i)
			return err
		})
	}
	must(b, hosts.Wait())
	for i, c := range wearCases {
		s.record(c.measure, c.subject, figures[i])
	}
}

func wearInOwnHost(ctx context.Context, command string, index int) (float64, error) {
	output, err := exec.CommandContext(ctx, command, os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkWear$", "-test.benchtime=1x",
		"-scale="+*scaleName, "-release="+*releaseProgram, "-wear-case="+strconv.Itoa(index)).CombinedOutput()
	figure := wearFigure.FindSubmatch(output)
	if err != nil || figure == nil {
		return 0, errors.Join(fmt.Errorf("%s, %s, has no figure:\n%s", wearCases[index].measure.name, wearCases[index].subject, output), err)
	}
	return strconv.ParseFloat(string(figure[1]), 64)
}

// The cases take minutes, so this checks only the means of measuring.
func TestDiskCountsWhatIsWritten(t *testing.T) {
	testhost.Require(t)
	disk := newExt4Disk(t)
	before := disk.writeBack()
	must(t, os.WriteFile(disk.dir+"/file", make([]byte, 8<<20), 0o600))
	if written := disk.writeBack() - before; written < 8 || written > 8.5 {
		t.Errorf("a file of 8 MiB counts as %.2f", written)
	}
}

// nodeOn starts a node whose state, logs and private containerd have a disk to themselves.
func (s *suite) nodeOn(disk ext4Disk, name string) *subject {
	n := node.Start(s.t, node.Stopped, node.PrivateContainerd)
	n.StateDir, n.LogDir = disk.dir+"/state", disk.dir+"/logs"
	if name == lastRelease {
		n.StartProgram(*releaseProgram)
	} else {
		n.StartAgent()
	}
	return (&subject{runner: minilet{n}, name: name, t: s.t, node: n}).warm()
}

func (s *suite) beginIdling(disk ext4Disk, subject string) {
	s.nodeOn(disk, subject).start(probedPod, boxServices*s.boxReplicas)
}

func (s *suite) beginCronJob(disk ext4Disk, subject string) {
	n := s.nodeOn(disk, subject).node
	n.Apply("tick.yaml", fmt.Sprintf(everyMinute, testhost.Image))
	for runs := 1; runs <= historyLimit; runs++ {
		node.Await(n, "/api/v1/pods", "the next run", func(pods []*v1.Pod) bool { return len(pods) >= runs })
	}
}

func (s *suite) beginLogging(disk ext4Disk, subject string) {
	n := s.nodeOn(disk, subject).node
	for i := range chattyPods {
		n.ApplyPod(fmt.Sprint("chatty-", i), chattyPod).AwaitLog("main", "0000")
	}
}

// beginAppending is the floor for whoever writes each line to its log as it comes: no spool, and all files in one folder.
func (s *suite) beginAppending(disk ext4Disk, _ string) {
	var writers sync.WaitGroup
	for i := range chattyPods {
		file, err := os.Create(fmt.Sprintf("%s/%d.log", disk.dir, i))
		must(s.t, err)
		writers.Go(func() {
			defer file.Close()
			for ticks := time.Tick(time.Second); s.t.Context().Err() == nil; <-ticks {
				if _, err := fmt.Fprintf(file, "%s stdout F %080d\n", time.Now().UTC().Format("2006-01-02T15:04:05.000000000Z"), 0); err != nil {
					s.t.Error(err)
				}
			}
		})
	}
	s.t.Cleanup(writers.Wait)
}
