package probes

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestEachAttemptIsCountedWhateverTheVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := []Verdict{Passing, Passing, Failing, Unknown, Passing}
		var counted []Verdict
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		target := Target{
			StartedAt: time.Now(),
			Exec: func(context.Context, []string, io.Writer) (int, error) {
				switch want[len(counted)] {
				case Passing:
					return 0, nil
				case Failing:
					return 1, nil
				default:
					return 0, errors.New("containerd is down")
				}
			},
			Count: func(result Verdict) {
				if counted = append(counted, result); len(counted) == len(want) {
					cancel()
				}
			},
		}
		probe := every(1, 1, 3)
		probe.Exec = &v1.ExecAction{Command: []string{"check"}}
		Watch(ctx, &probe, target, Passing, func(Report) {})
		if !slices.Equal(counted, want) {
			t.Errorf("counted %v, want %v", counted, want)
		}
	})
}
