package pod

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/images"
)

// ImagesImported makes an event of an archive's import, and has the pods that wait for an image look again.
func (m *Manager) ImagesImported(archive images.Import) {
	if archive.Err != nil {
		m.Store.Record(m.Node.Reference(), v1.EventTypeWarning, "ImportFailed", archive.Err.Error())
		return
	}
	m.Store.Record(m.Node.Reference(), v1.EventTypeNormal, "Imported", fmt.Sprintf("Imported %s from %s", strings.Join(archive.Images, ", "), archive.File))
	m.Refresh()
}
