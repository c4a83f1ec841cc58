package workload

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func (w *world) deleteJob() {
	w.t.Helper()
	job := w.store.Jobs.List("")[0]
	w.must(w.controller.deleteJob(job))
	if now, ok := w.store.Jobs.Get(job.Namespace, job.Name); ok && now.UID == job.UID {
		w.t.Fatal("the deleted Job is still there")
	}
	w.restart()
	w.settle(func() {
		if names := w.names(); len(names) > 1 {
			w.t.Fatalf("the pods %v are there at once", names)
		}
	})
	w.must(w.controller.deleteJob(job)) // a request that comes late
	w.settle()
}

// losePods is a restart at which the pods' records are damaged.
func (w *world) losePods() {
	for _, pod := range w.store.Pods.List("") {
		w.store.Pods.Delete(pod.Namespace, pod.Name)
	}
	w.lostPods = true
	defer func() { w.lostPods = false }()
	w.restart()
}

func TestDeletedJobRunsOnceMore(t *testing.T) {
	for _, phase := range []v1.PodPhase{v1.PodRunning, v1.PodSucceeded, v1.PodFailed} {
		w := newWorld(t)
		w.apply("Job", "v1", "TEMPLATE, backoffLimit: 0")
		w.settle()
		w.finish(phase)
		w.deleteJob()
		w.expectJob("1 active, 0 succeeded, 0 failed")
		w.expectStarted(2)
	}
}

func TestDeletingAJobForcesItsEdit(t *testing.T) {
	w := newWorld(t)
	w.obstacle = "no such image"
	for _, image := range []string{"v1", "v2"} {
		w.apply("Job", image, "TEMPLATE")
		w.settle()
		w.expect("v1")
	}
	w.deleteJob()
	w.expect("v2")
}

func TestDeletedJobOfACronJobIsOnlyRemoved(t *testing.T) {
	w := newWorld(t)
	w.apply("CronJob", "v1", everyMinute+"concurrencyPolicy: Forbid")
	w.wait(time.Minute)
	w.settle()
	w.deleteJob()
	w.expect("")
	w.wait(time.Minute)
	w.settle()
	w.expectStarted(2)
}

func TestJobThatMayHaveFinishedRunsOnlyOnPurpose(t *testing.T) {
	const inDoubt = "0 active, 0 succeeded, 0 failed: DamagedRecord"
	for name, test := range map[string]struct {
		spec   string
		phase  v1.PodPhase
		damage func(*world)
		want   string
	}{
		"its record, with its pods expired": {", ttlSecondsAfterFinished: 0", v1.PodSucceeded, (*world).damageRecord, inDoubt},
		"its pod's record":                  {"", v1.PodSucceeded, (*world).losePods, "0 active, 1 succeeded, 0 failed: CompletionsReached"},
		"the record of a pod not counted":   {"", v1.PodRunning, (*world).losePods, "0 active, 0 succeeded, 1 failed: DamagedRecord"},
		"both":                              {"", v1.PodSucceeded, func(w *world) { w.losePods(); w.damageRecord() }, inDoubt},
		"its record, and a start that is cut short": {", ttlSecondsAfterFinished: 0", v1.PodSucceeded, func(w *world) {
			w.loseState()
			w.newController()
		}, inDoubt},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.apply("Job", "v1", "TEMPLATE"+test.spec)
			w.settle()
			w.finish(test.phase)
			test.damage(w)
			w.restart()
			w.wait(time.Hour)
			w.settle()
			w.expectJob(test.want)
			w.expectStarted(1)
			w.deleteJob()
			w.expectStarted(2)
		})
	}
}

func TestJobWhosePodIsLostDoesNotRunAgainOnADiskThatTakesNoWrite(t *testing.T) {
	w, breakDisk := newWorldOnDisk(t)
	w.apply("Job", "v1", "TEMPLATE")
	w.settle()
	w.finish(v1.PodSucceeded)
	mend := breakDisk()
	if w.losePods(); !w.hasEvent("FailedSave") || len(w.wanted) > 0 {
		t.Errorf("without a saved state, the pods %v are declared", w.names())
	}
	mend()
	w.restart()
	w.settle()
	w.expectJob("0 active, 1 succeeded, 0 failed: CompletionsReached")
	w.expectStarted(1)
	w.deleteJob()
	w.expectStarted(2)
}

func TestDamageFiresNoTimeOfACronJobAgain(t *testing.T) {
	w := newWorld(t)
	w.apply("CronJob", "v1", everyMinute)
	w.wait(time.Minute)
	w.settle()
	w.losePods()
	w.settle()
	w.expectStarted(1)

	w.lastSave, w.now = w.now, w.now.Add(-time.Minute)
	w.loseState()
	w.restart()
	for _, want := range []int{1, 2} {
		w.wait(time.Minute)
		w.settle()
		w.expectStarted(want)
	}
}
