package images

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/google/renameio/v2"
)

func TestImportRecordOfVersion1OpensWhole(t *testing.T) {
	want := map[string]importedArchive{"/var/lib/minilet/images/app.tar.zst": {
		Stamp:  archiveStamp{Size: 1 << 20, Changed: 1798269575123456789},
		Images: []string{"docker.io/library/app:2", "registry.example.com/tool:1"},
	}}
	saved := t.TempDir()
	if err := saveImports(saved, want); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{"testdata/v1", saved} {
		if got := loadImports(dir); !reflect.DeepEqual(got, want) {
			t.Errorf("%s holds %+v, want %+v", dir, got, want)
		}
	}
}

func TestImportRecordThatCannotBeReadCountsAsEmpty(t *testing.T) {
	dir := t.TempDir()
	for _, content := range []string{"", `{"version":1,"arch`, `{"version":1}`, `{"version":2,"archives":{"/a.tar":{}}}`} {
		if err := os.WriteFile(filepath.Join(dir, importRecordFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := loadImports(dir); got == nil || len(got) > 0 {
			t.Errorf("%q gives %#v", content, got)
		}
	}
}

func TestImportRecordIsForgottenWithItsUnfinishedSaves(t *testing.T) {
	dir := t.TempDir()
	unfinished, err := renameio.NewPendingFile(filepath.Join(dir, importRecordFile), renameio.WithTempDir(dir))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(unfinished.Close(), saveImports(dir, nil), forgetImports(dir), forgetImports(dir)); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
