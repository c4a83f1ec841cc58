package workload

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

const (
	archiveFolder = "workloads"
	// recordVersion numbers the stored format. A change that older code would misread needs the next number, and a migration.
	recordVersion = 1
)

var errNewerRecord = errors.New("a later release of minilet wrote it; install that release again")

type record[State any] struct {
	Version int   `json:"version"`
	Key     Key   `json:"key"`
	State   State `json:"state"`
}

func encode(key Key, w workload) ([]byte, error) {
	return json.Marshal(record[workload]{recordVersion, key, w})
}

func decode(data []byte) (Key, workload, error) {
	var r record[json.RawMessage]
	switch err := json.Unmarshal(data, &r); {
	case r.Version > recordVersion:
		return Key{}, nil, errNewerRecord
	case err != nil:
		return Key{}, nil, err
	case !IsKind(r.Key.Kind):
		return Key{}, nil, errors.New("not the record of a workload")
	}
	w := kinds[r.Key.Kind]()
	if err := json.Unmarshal(r.State, w); err != nil {
		return Key{}, nil, err
	}
	if reflect.ValueOf(w.object()).IsNil() {
		return Key{}, nil, errors.New("it holds no object")
	}
	return r.Key, w, nil
}

// archive is the folder of records, one for each workload. Only root may read it: a template can hold passwords.
type archive struct{ dir string }

// A name may be longer than a file's.
func (a archive) path(key Key) string {
	return filepath.Join(a.dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(key.Kind+"/"+key.Namespace+"/"+key.Name))))
}

// load returns the records that can be used. It deletes the others, and reports each to damaged.
func (a archive) load(damaged func(error)) (map[Key][]byte, error) {
	files, err := os.ReadDir(a.dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(a.dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	records := map[Key][]byte{}
	for _, file := range files {
		path := filepath.Join(a.dir, file.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		switch key, _, err := decode(data); {
		case errors.Is(err, errNewerRecord):
			return nil, fmt.Errorf("read %s: %w", path, err)
		case err == nil && path == a.path(key):
			records[key] = data
		case strings.HasPrefix(file.Name(), "."): // a write that was cut short
			_ = os.Remove(path)
		default:
			damaged(errors.Join(fmt.Errorf("%s cannot be used", path), err, os.Remove(path)))
		}
	}
	return records, nil
}

// Purge deletes the records that a Controller has kept in stateDir.
func Purge(stateDir string) error { return os.RemoveAll(filepath.Join(stateDir, archiveFolder)) }
