package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/minilet/minilet/agent/internal/durable"
)

const ledgerVersion = 1

var errDamaged = errors.New("damaged")

// ledger is the file that keeps the Services' addresses and ports the same across restarts.
type ledger struct{ path string }

type ledgerFile struct {
	Version  int    `json:"version"`
	Services grants `json:"services"`
}

func (l ledger) load() (grants, error) {
	data, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file ledgerFile
	switch err := json.Unmarshal(data, &file); {
	case file.Version > ledgerVersion:
		return nil, fmt.Errorf("read %s: a later release of minilet wrote it; install that release again", l.path)
	case err != nil:
		return nil, fmt.Errorf("%s is %w: %w", l.path, errDamaged, err)
	}
	return file.Services, nil
}

func (l ledger) save(granted grants) error {
	if len(granted) == 0 {
		return durable.Purge(l.path)
	}
	data, err := json.Marshal(ledgerFile{ledgerVersion, granted})
	if err != nil {
		return err
	}
	return durable.Write(l.path, data)
}
