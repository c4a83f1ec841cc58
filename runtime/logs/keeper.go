package logs

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// KeeperName is the name under which the program is the log keeper: the one process that holds all
// containers to their log limits when the agent does not.
const KeeperName = "minilet-logs"

// writerCheckPeriod covers a close that the kernel has reported before it took effect.
const writerCheckPeriod = time.Minute

// The keeper takes over here, before Kubernetes' and containerd's packages are initialised, which would
// more than double its memory. So this package must import none of the large ones.
func init() {
	if os.Args[0] != KeeperName {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(KeeperName), 0) // Only for ps and top.
	cfg, err := keeperConfig(os.Args[1:])
	if err == nil {
		err = keep(cfg, os.Stdin)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// KeeperCommand prepares a keeper. It starts to copy when its standard input ends, and exits once no
// spool has a writer. It may be killed at any moment. Its working directory is SpoolDir, which tells it
// from the keeper of another state directory.
func KeeperCommand(cfg Config) (*exec.Cmd, error) {
	logDir, err := filepath.Abs(cfg.LogDir)
	if err := errors.Join(err, os.MkdirAll(cfg.SpoolDir, 0o700)); err != nil {
		return nil, err
	}
	return &exec.Cmd{
		Path: "/proc/self/exe", // This very release, even if an upgrade has replaced its file.
		Args: []string{KeeperName, logDir, strconv.FormatInt(cfg.MaxSize, 10), strconv.Itoa(cfg.MaxFiles)},
		Dir:  cfg.SpoolDir,
		Env:  []string{"GOMAXPROCS=1", "GOGC=10"},
	}, nil
}

func keeperConfig(args []string) (Config, error) {
	if len(args) != 3 {
		return Config{}, fmt.Errorf("%s is started by the agent, with a log directory, a size and a number of files", KeeperName)
	}
	maxSize, sizeErr := strconv.ParseInt(args[1], 10, 64)
	maxFiles, filesErr := strconv.Atoi(args[2])
	if err := errors.Join(sizeErr, filesErr); err != nil {
		return Config{}, err
	}
	return Config{SpoolDir: ".", LogDir: args[0], MaxSize: maxSize, MaxFiles: maxFiles, Log: slog.New(slog.DiscardHandler)}.complete()
}

// keep trims the spools all along, and copies them from when agent ends until nothing writes to them.
func keep(cfg Config, agent io.Reader) error {
	trimmer, err := newTrimmer(cfg.SpoolDir, capacity(cfg.MaxSize, cfg.MaxFiles))
	if err != nil {
		return err
	}
	go trimmer.run()
	_, _ = io.Copy(io.Discard, agent) // An error, too, means that the agent has gone.

	m, err := Open(cfg) // If this fails, trimming still protects the disk.
	for HasWriters(cfg.SpoolDir) {
		select {
		case <-trimmer.fileClosed:
		case <-time.After(writerCheckPeriod):
		}
	}
	if err != nil {
		return err
	}
	for _, c := range m.all() {
		c.catchUp()
	}
	return m.Close()
}
