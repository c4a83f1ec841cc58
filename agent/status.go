package agent

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/status"
	"github.com/minilet/minilet/runtime/images"
)

func (p *parts) statusLine() status.Line {
	return status.Line{Store: p.store, StorageFault: p.node.StorageFault}
}

func (p *parts) reportStatus(ctx context.Context) {
	p.statusLine().Run(ctx, p.log.With("socket", p.config.socket()))
}

func (p *parts) reportImport(archive images.Import) {
	if archive.Err != nil {
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "ImportFailed", archive.Err.Error())
		return
	}
	p.store.Record(p.node.Reference(), v1.EventTypeNormal, "Imported", fmt.Sprintf("Imported %s from %s", strings.Join(archive.Images, ", "), archive.File))
	p.pods.Refresh()
}
