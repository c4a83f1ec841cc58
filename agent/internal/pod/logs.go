package pod

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/logs"
)

// readOptions takes Follow, SinceSeconds, SinceTime, Timestamps, TailLines and LimitBytes from a request for logs.
func readOptions(opts v1.PodLogOptions, now time.Time) logs.ReadOptions {
	read := logs.ReadOptions{Follow: opts.Follow, Timestamps: opts.Timestamps, TailLines: opts.TailLines, LimitBytes: opts.LimitBytes}
	if opts.SinceTime != nil {
		read.Since = opts.SinceTime.Time
	}
	if opts.SinceSeconds != nil {
		read.Since = time.Unix(now.Unix()-*opts.SinceSeconds, int64(now.Nanosecond())) // A Duration could overflow.
	}
	return read
}

// RecordLogTrouble returns a logs.Config.Trouble that makes events.
func RecordLogTrouble(events *store.Store) func(logs.Run, error) {
	return func(run logs.Run, cause error) {
		pod := v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: run.Namespace, Name: run.Pod, UID: run.UID}
		events.Record(pod, v1.EventTypeWarning, "FailedLog", fmt.Sprintf("Lines may be lost from the log of container %s: %v", run.Container, cause))
	}
}
