package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime"
	"github.com/minilet/minilet/systemd"
)

// statusEvery is the most often that the line in `systemctl status` changes.
const statusEvery = time.Second

// reportStatus tells systemd that the agent is ready, and then keeps its summary up to date.
func (p *parts) reportStatus(ctx context.Context) {
	changed := make(chan struct{}, 1)
	go p.store.Pods.Notify(ctx, changed)
	go p.store.Manifests.Notify(ctx, changed)
	summary := p.summary()
	p.log.Info("Ready: "+summary, "socket", p.config.socket())
	systemd.Ready(summary)
	for {
		select {
		case <-changed:
			systemd.Status(p.summary())
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(statusEvery):
		case <-ctx.Done():
		}
	}
}

// summary reads like "3 of 4 pods ready, 1 finished, manifests with errors: 1".
func (p *parts) summary() string {
	var active, ready, finished, broken int
	for _, pod := range p.store.Pods.List("") {
		if store.Finished(pod) {
			finished++
			continue
		}
		active++
		if store.Holds(pod, v1.PodReady) {
			ready++
		}
	}
	for _, file := range p.store.Manifests.List("") {
		if file.Status.State != store.Valid {
			broken++
		}
	}
	summary := fmt.Sprintf("%d of %d pods ready", ready, active)
	if finished > 0 {
		summary += fmt.Sprintf(", %d finished", finished)
	}
	if broken > 0 {
		summary += fmt.Sprintf(", manifests with errors: %d", broken)
	}
	return summary
}

func (p *parts) reportImport(archive runtime.Import) {
	if archive.Err != nil {
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "ImportFailed", archive.Err.Error())
		return
	}
	p.store.Record(p.node.Reference(), v1.EventTypeNormal, "Imported", fmt.Sprintf("Imported %s from %s", strings.Join(archive.Images, ", "), archive.File))
	p.pods.Refresh()
}
