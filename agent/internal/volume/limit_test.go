package volume

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestFSGroupStopsAtFoldersThatAreTooDeep(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir) // the path is too long to be named at once
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := root.MkdirAll(strings.Repeat("d/", maxOwnedDepth+1), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := giveToGroup(dir, &v1.PodSecurityContext{FSGroup: new(int64(os.Getgid()))}); err == nil || !strings.Contains(err.Error(), "2048 deep") {
		t.Errorf("got %.200v", err)
	}
}
