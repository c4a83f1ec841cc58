package logs

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/minilet/minilet/runtime/versioned"
)

const (
	checkpointSuffix  = ".checkpoint"
	checkpointVersion = 1
	// lastCheckpointVersion tells the format of a later release from damage.
	lastCheckpointVersion = 255
)

// A checkpoint says that the current log file, up to LogSize, holds the spools up to Copied. It is
// overwritten in place by one small write, which a kill cannot tear and which needs no free space.
type checkpoint struct {
	Version  int64
	LogSize  int64
	Copied   [len(streamNames)]int64
	Reserved [len(streamNames)]int64
}

func (c checkpoint) save(file *os.File) error {
	c.Version = checkpointVersion
	return binary.Write(io.NewOffsetWriter(file, 0), binary.LittleEndian, c)
}

// loadCheckpoint finds none in a file that is new or damaged.
func loadCheckpoint(file *os.File) (c checkpoint, found bool, err error) {
	data, err := io.ReadAll(file)
	if err != nil {
		return checkpoint{}, false, err
	}
	if n, _ := binary.Decode(data, binary.LittleEndian, &c); n == 0 || c.Version <= 0 || c.Version > lastCheckpointVersion {
		return checkpoint{}, false, nil
	}
	if c.Version != checkpointVersion {
		return checkpoint{}, false, fmt.Errorf("read %s: %w", file.Name(), versioned.ErrNewer)
	}
	if min(c.LogSize, slices.Min(c.Copied[:])) < 0 {
		return checkpoint{}, false, nil
	}
	return c, true, nil
}
