package logs

import "path/filepath"

// Folder holds the logs of all runs of a run's container.
func (m *Manager) Folder(run Run) string { return filepath.Dir(m.cfg.logPath(run)) }
