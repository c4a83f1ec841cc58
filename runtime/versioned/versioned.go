// Package versioned reads the JSON files in which minilet keeps its state. Each is an object with a "version".
package versioned

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

var (
	// ErrDamaged is the error for content that no release has written. It never quotes the content, which may be secret.
	ErrDamaged = errors.New("it is damaged")
	// ErrNewer keeps a downgraded agent from taking what it cannot read for damage.
	ErrNewer = errors.New("a later release of minilet wrote it; install that release again")
)

// Read decodes a file of the given version. Its error names the file, and is ErrDamaged, ErrNewer or the file system's,
// such as fs.ErrNotExist. With an error it returns the zero value.
func Read[T any](path string, version int) (stored T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return stored, err
	}
	if stored, err = Decode[T](data, version); err != nil {
		err = fmt.Errorf("read %s: %w", path, err)
	}
	return stored, err
}

// Decode is Read for content that is at hand. The version is read first, since a later format need not fit T.
func Decode[T any](data []byte, version int) (T, error) {
	var header struct {
		Version int `json:"version"`
	}
	var stored, none T
	switch err := json.Unmarshal(data, &header); {
	case header.Version > version:
		return none, fmt.Errorf("it has version %d, and this minilet reads %d: %w", header.Version, version, ErrNewer)
	case err != nil, header.Version != version, json.Unmarshal(data, &stored) != nil:
		return none, ErrDamaged
	}
	return stored, nil
}

// Lost says that Read found no file, or a damaged one.
func Lost(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) }
