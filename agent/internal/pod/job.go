package pod

import (
	"context"
	"errors"
	"time"
)

// job carries out one step.
type job struct {
	// do runs in a goroutine of its own, and must not touch the worker's state.
	do func(context.Context) error
	// then, if any, runs in the worker's goroutine if do has succeeded.
	then func(now time.Time)
}

// uninterrupted is for calls that go on inside containerd or a plugin when they are cancelled, where they would race
// with the clean-up. Each has a deadline of its own.
func uninterrupted(do func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error { return do(context.WithoutCancel(ctx)) }
}

func awaitInterruption(ctx context.Context, limit time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(limit):
	}
}

// waitError is a failure with a reason for the container's status.
type waitError struct {
	reason string
	error
}

func (w *worker) job(st step) job {
	switch st.verb {
	case save:
		return w.saveJob()
	case vacate:
		return w.vacateJob()
	case prepare:
		return w.prepareJob()
	case connect:
		return w.connectJob()
	case mount:
		return w.mountJob()
	case unlist:
		return w.unlistJob()
	case tearDown:
		return w.tearDownJob()
	case forget:
		return w.forgetJob()
	case create:
		return w.createJob(st)
	case start:
		return w.startJob(st)
	case await:
		return w.awaitJob(st)
	case postStart:
		return w.postStartJob(st)
	case probeStartup:
		return w.startupJob(st)
	case probeLiveness:
		return w.livenessJob(st)
	case probeReadiness:
		return w.readinessJob(st)
	case divert:
		return w.divertJob(st)
	case preStop:
		return w.preStopJob(st)
	case terminate:
		return w.terminateJob(st)
	case kill:
		return w.killJob(st)
	case release:
		return w.releaseJob(st)
	}
	panic("no job for step " + st.verb)
}

func (w *worker) launch(ctx context.Context, st step) {
	s, j := w.state, w.job(st)
	inputs := s.inputs
	ctx, interrupt := context.WithCancel(ctx)
	s.busy[st], w.interrupts[st] = true, interrupt
	go func() {
		err := j.do(ctx)
		w.inbox.post(func() {
			defer interrupt()
			delete(s.busy, st)
			delete(w.interrupts, st)
			if st.verb == create {
				delete(s.pulls, st.container)
			}
			switch {
			case err == nil:
				delete(s.faults, st)
				if j.then != nil {
					j.then(time.Now())
				}
			case ctx.Err() == nil:
				w.failed(st, err, inputs)
			}
		})
	}()
}

func (w *worker) failed(st step, err error, inputs int) {
	failure, _ := errors.AsType[waitError](err)
	// Quick retries would bury everything else in the log.
	if failure.reason == reasonPullError || w.state.faults[st].message != err.Error() {
		w.reportFailure(st, err.Error())
	}
	w.state.fail(st, failure.reason, err.Error(), inputs, time.Now())
}
