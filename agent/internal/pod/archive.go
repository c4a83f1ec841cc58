package pod

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/durable"
)

const (
	recordSuffix = ".json"
	bootFile     = "boot" // in the run directory
)

// archive is the folder of records, one for each pod, named by its UID. Only root may read it: a spec can hold passwords.
type archive struct{ dir string }

// errNewerRecord keeps a downgraded agent from mistaking pods that it cannot read for litter.
var errNewerRecord = errors.New("a later release of minilet wrote it; install that release again")

func (a archive) path(uid types.UID) string { return filepath.Join(a.dir, string(uid)+recordSuffix) }

// load returns the records that can be used. It deletes the others, and reports each to damaged.
func (a archive) load(damaged func(error)) ([]record, error) {
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(a.dir)
	if err != nil {
		return nil, err
	}
	var records []record
	for _, entry := range entries {
		path := filepath.Join(a.dir, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") { // a write that was cut short
			_ = os.Remove(path)
			continue
		}
		uid, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if !isRecord {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		r, err := decodeRecord(data, types.UID(uid))
		switch {
		case errors.Is(err, errNewerRecord):
			return nil, fmt.Errorf("read %s: %w", path, err)
		case err != nil:
			damaged(errors.Join(fmt.Errorf("%s: %w", path, err), os.Remove(path)))
		default:
			records = append(records, r)
		}
	}
	return records, nil
}

func decodeRecord(data []byte, uid types.UID) (record, error) {
	var r record
	err := json.Unmarshal(data, &r)
	switch {
	case r.Version > recordVersion:
		return r, errNewerRecord
	case err != nil:
		return r, err
	case r.Version != recordVersion || r.Pod == nil || r.Pod.UID != uid:
		return r, errors.New("not the record of this pod")
	}
	spec := &r.Pod.Spec
	if r.Admission != nil {
		spec = &r.Admission.Spec
	}
	if len(r.Containers) != len(spec.InitContainers)+len(spec.Containers) {
		return r, errors.New("its containers do not match its spec")
	}
	impossible := func(h history) bool { return h.Previous != nil && (h.Previous.live() || h.Current == nil) }
	if slices.ContainsFunc(r.Containers, impossible) || r.Sandbox == removed && r.Ending == nil {
		return r, errors.New("it contradicts itself")
	}
	return r, nil
}

// save replaces a record, so that even a power cut leaves the old one or the new.
func (a archive) save(uid types.UID, encoded []byte) error {
	return durable.Write(a.path(uid), encoded)
}

// delete does not wait for the disk. A record that a power cut brings back is that of an ended pod, which is then
// forgotten again, and a successor's first save syncs the folder.
func (a archive) delete(uid types.UID) error {
	if err := os.Remove(a.path(uid)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// bootID changes when running pods are lost: with the kernel, or with the run directory that pins their namespaces.
// A host that is itself a container starts again on the same kernel.
func bootID(runDir string) (string, error) {
	kernel, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	path := filepath.Join(runDir, bootFile)
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = []byte(rand.Text())
		err = renameio.WriteFile(path, token, 0o600, renameio.WithTempDir(runDir))
	}
	return strings.TrimSpace(string(kernel)) + "/" + string(token), err
}
