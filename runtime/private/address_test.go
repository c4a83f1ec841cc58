package private

import (
	"strings"
	"testing"
)

func TestRunDirectoryTooLongForContainerdsSocketIsRefused(t *testing.T) {
	config := Config{StateDir: t.TempDir(), RunDir: t.TempDir() + "/" + strings.Repeat("x", maxAddress)}
	if _, err := Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), "shorter run directory") {
		t.Errorf("got %v", err)
	}
}
