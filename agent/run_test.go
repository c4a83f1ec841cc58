package agent

import (
	"errors"
	"testing"

	"github.com/minilet/minilet/agent/internal/pod"
)

func TestAgentIsNotResponsiveWhileOneLoopHangs(t *testing.T) {
	var hang error
	p := &parts{pods: new(pod.Manager), loops: []func() error{func() error { return hang }, func() error { return nil }}}
	for _, hang = range []error{nil, errors.New("hung")} {
		if err := p.responsive(t.Context()); !errors.Is(err, hang) {
			t.Errorf("got %v, want %v", err, hang)
		}
	}
}
