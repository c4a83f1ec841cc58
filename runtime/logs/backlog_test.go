package logs

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// stalledCopier copies only when the test says so.
func stalledCopier(t *testing.T, cfg Config) (c *copier, stdout, stderr *os.File) {
	cfg, err := cfg.complete()
	check(t, err)
	cfg.Trouble = func(_ Run, err error) { t.Error(err) }
	c, err = openCopier(cfg, testRun)
	check(t, err)
	t.Cleanup(func() { check(t, c.close()) })
	return c, openToAppend(t, c.spools[stdoutStream].Name()), openToAppend(t, c.spools[stderrStream].Name())
}

func diskUsed(t *testing.T, paths ...string) (used int64) {
	for _, path := range paths {
		var stat unix.Stat_t
		check(t, unix.Stat(path, &stat))
		used += stat.Blocks * 512
	}
	return used
}

func TestLogAndSpoolsShareOneLimitUnderAWriterThatOutrunsTheCopier(t *testing.T) {
	cfg := testConfig(t, 1<<20, 4)
	c, stdout, stderr := stalledCopier(t, cfg)
	burst := numbered(0, 12000)
	for range 5 {
		write(t, stdout, burst)
		c.catchUp()
	}
	for range 8 {
		write(t, stdout, burst)
		write(t, stderr, burst)
		c.copySome()
		limit := c.out.capacity() + cfg.MaxSize + 2*(reserveSize+holeSize)
		if used := diskUsed(t, append(logFiles(t, cfg), stdout.Name(), stderr.Name())...); used > limit {
			t.Fatalf("the run takes %d bytes, more than %d", used, limit)
		}
	}
	c.catchUp()
	if files := logFiles(t, cfg); len(files) != cfg.MaxFiles {
		t.Errorf("after catching up, the log has the files %v", files)
	}
}

func TestCopierGoesOnAtAWholeLineAfterTheTrimmerHasOvertakenIt(t *testing.T) {
	cfg := testConfig(t, 256<<10, 2)
	c, stdout, _ := stalledCopier(t, cfg)
	write(t, stdout, numbered(0, 100))
	spool := c.spools[stdoutStream]
	check(t, spool.measure())
	write(t, stdout, numbered(100, 30000))
	(&trimmer{capacity: c.out.capacity()}).trim(stdout.Name())
	if used := diskUsed(t, stdout.Name()); used > c.out.capacity()+backlogSize {
		t.Errorf("the trimmed spool takes %d bytes", used)
	}

	c.copyBatch(spool, true) // by the size that it has measured before
	if c.out.size > 0 {
		t.Errorf("%d bytes were copied out of the hole", c.out.size)
	}
	check(t, c.finish())
	kept := read(t, open(t, cfg), testRun, ReadOptions{})
	if !strings.HasSuffix(numbered(0, 30000), "\n"+kept) || len(kept) < 128<<10 {
		t.Errorf("the %d bytes that are kept are not the last lines", len(kept))
	}
}

func TestALostCheckpointLosesAndRepeatsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		maxSize        int64
		stdout, stderr int // lines before the loss
	}{
		"nothing copied":               {},
		"nothing freed":                {stdout: 10, stderr: 3},
		"both spools partly freed":     {stdout: 5000, stderr: 2000},
		"the overlap spans files":      {maxSize: 20 << 10, stdout: 1400, stderr: 1},
		"rotation has cut the overlap": {maxSize: 2 << 10, stdout: 600},
		"a line in each file":          {maxSize: 60, stdout: 3},
	} {
		t.Run(name, func(t *testing.T) {
			logs := map[bool]string{}
			for _, lost := range []bool{false, true} {
				cfg := testConfig(t, c.maxSize, 10)
				copier, stdout, stderr := stalledCopier(t, cfg)
				write(t, stderr, numbered(0, c.stderr))
				copier.catchUp()
				write(t, stdout, numbered(0, c.stdout))
				copier.catchUp()
				check(t, copier.close())
				write(t, stdout, numbered(c.stdout, c.stdout+2))
				write(t, openToAppend(t, cfg.logPath(testRun)), "2030-01-01T00:00:00.000000000Z stdout F torn")
				if lost {
					check(t, os.Truncate(cfg.spoolBase(testRun)+checkpointSuffix, 0))
				}
				m := open(t, cfg)
				check(t, m.Finish(testRun))
				logs[lost] = read(t, m, testRun, ReadOptions{})
			}
			if last := numbered(c.stdout+1, c.stdout+2); !strings.HasSuffix(logs[false], last) {
				t.Errorf("with its checkpoint, the log of %d bytes does not end in %q", len(logs[false]), last)
			}
			sameText(t, logs[true], logs[false])
		})
	}
}

func TestOneManagerAtATimeHasTheSpools(t *testing.T) {
	cfg := testConfig(t, 0, 0)
	open(t, cfg)
	dir, err := os.Open(cfg.SpoolDir)
	check(t, err)
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("locking %s: %v", cfg.SpoolDir, err)
	}
}
