package eviction

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

const (
	// smallLogs are worth more as the record of why a pod ended than as free space.
	smallLogs = 1 << 20
	// imageRest follows a collection by the marks, since a disk full of other data stays above them.
	imageRest = time.Minute
)

// reclaimDisk frees what no pod needs, what is cheapest to lose first. Images and logs go only from a file system that
// is short.
func (m *Manager) reclaimDisk(ctx context.Context, due func() []signal) error {
	work, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	roomFor := func(dir string) func() bool {
		return func() bool {
			return !slices.ContainsFunc(due(), func(s signal) bool { return sameFileSystem(m.disks.dirOf(s), dir) })
		}
	}
	imageDir, _ := m.disks.imageDir(ctx) // sample reports this
	return errors.Join(
		m.Runtime.CollectGarbage(work),
		m.removeImages(work, time.Now(), roomFor(imageDir)),
		m.removeDeadLogs(ctx, roomFor(m.LogDir)), // also after a hung containerd has used up its time
	)
}

// removeDeadLogs deletes all that is left of the containers of pods that have ended.
func (m *Manager) removeDeadLogs(ctx context.Context, satisfied func() bool) error {
	for _, pod := range m.Store.Pods.List("") {
		if !store.Finished(pod) {
			continue
		}
		logs, _ := m.disks.measureLogs(ctx, pod) // A lower bound will do.
		if bytes := sum(logs).bytes; bytes >= smallLogs && !satisfied() {
			if err := m.Runtime.RemoveLogs(pod.UID); err != nil {
				return err
			}
			message := fmt.Sprintf("Removed %s of logs, because the node is low on disk space.", formatBytes(bytes))
			m.Store.Record(store.PodReference(pod), v1.EventTypeNormal, "LogsRemoved", message)
		}
	}
	return nil
}

// removeImages deletes spare images that were pulled before a given time, until satisfied.
func (m *Manager) removeImages(ctx context.Context, before time.Time, satisfied func() bool) error {
	for !satisfied() {
		// Asked anew each time: a deletion can take seconds, in which a manifest may come.
		declared, known := m.Declared()
		if !known {
			return nil
		}
		spare, err := m.Runtime.SpareImages(ctx, wantedImages(m.Store, declared), before)
		if err != nil || len(spare) == 0 {
			return err
		}
		if err := m.Runtime.RemoveImage(ctx, spare[0]); err != nil {
			return err
		}
		m.Store.Record(m.Node.Reference(), v1.EventTypeNormal, "ImageRemoved", fmt.Sprintf("Removed the unused image %s to free disk space.", spare[0]))
	}
	return nil
}

// wantedImages lists the images of every pod that exists, is declared, or that a workload may yet make.
func wantedImages(s *store.Store, declared []*v1.PodSpec) (images []string) {
	add := func(spec *v1.PodSpec) {
		for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
			images = append(images, container.Image)
		}
	}
	for _, spec := range declared {
		add(spec)
	}
	for _, pod := range s.Pods.List("") {
		add(&pod.Spec)
	}
	for _, w := range s.Deployments.List("") {
		add(&w.Spec.Template.Spec)
	}
	for _, w := range s.ReplicaSets.List("") {
		add(&w.Spec.Template.Spec)
	}
	for _, w := range s.ReplicationControllers.List("") {
		if w.Spec.Template != nil {
			add(&w.Spec.Template.Spec)
		}
	}
	for _, w := range s.DaemonSets.List("") {
		add(&w.Spec.Template.Spec)
	}
	for _, w := range s.StatefulSets.List("") {
		add(&w.Spec.Template.Spec)
	}
	for _, w := range s.Jobs.List("") {
		add(&w.Spec.Template.Spec)
	}
	for _, w := range s.CronJobs.List("") {
		add(&w.Spec.JobTemplate.Spec.Template.Spec)
	}
	return images
}

// imageCollector brings the image file system from the high mark down to the low one.
type imageCollector struct {
	*Manager
	restUntil time.Time
	trouble   complaint
}

func (c *imageCollector) check(ctx context.Context, s sample) {
	marks := c.Policy.settings
	if marks.ImageGCHigh == 100 || !s[imageSpace].fullerThan(marks.ImageGCHigh) || time.Now().Before(c.restUntil) {
		return
	}
	work, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	err := c.removeImages(work, time.Now().Add(-marks.ImageMinimumAge), func() bool {
		now, _ := c.disks.sample(work) // No reading is no reason to delete.
		return !now[imageSpace].fullerThan(marks.ImageGCLow)
	})
	c.trouble.report(ctx, c.Log, "Cannot collect unused images", err)
	c.restUntil = time.Now().Add(imageRest)
}

func (r reading) fullerThan(percent int) bool {
	return r.capacity-r.available > amount{percent: float64(percent)}.of(r.capacity)
}
