package logs

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestReadOptions(t *testing.T) {
	cfg := testConfig(t, 0, 0)
	path := cfg.logPath(testRun)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path+".9", []byte("2020-01-01T00:00:01Z stdout F one\n2020-01-01T00:00:02Z stderr P tw\n"), 0o600))
	check(t, os.WriteFile(path+".10", []byte("2020-01-01T00:00:03Z stderr F o\ngarbage\n"), 0o600))
	check(t, os.WriteFile(path, []byte("2999-01-01T00:00:00Z stdout F three\n"), 0o600))
	m := open(t, cfg)
	second := time.Date(2020, 1, 1, 0, 0, 2, 0, time.UTC)
	for name, tc := range map[string]struct {
		opts ReadOptions
		want string
	}{
		"all":                    {ReadOptions{}, "one\ntwo\nthree\n"},
		"follow, when finished":  {ReadOptions{Follow: true}, "one\ntwo\nthree\n"},
		"tail of none":           {ReadOptions{TailLines: new(int64(0))}, ""},
		"tail over a split line": {ReadOptions{TailLines: new(int64(2))}, "two\nthree\n"},
		"tail beyond the start":  {ReadOptions{TailLines: new(int64(9))}, "one\ntwo\nthree\n"},
		"since a time":           {ReadOptions{Since: second}, "two\nthree\n"},
		"since a minute":         {ReadOptions{Since: time.Now().Add(-time.Minute)}, "three\n"},
		"limit":                  {ReadOptions{LimitBytes: new(int64(5))}, "one\nt"},
		"limit after tail":       {ReadOptions{LimitBytes: new(int64(2)), TailLines: new(int64(1))}, "th"},
		"one timestamp a line": {
			ReadOptions{Timestamps: true},
			"2020-01-01T00:00:01Z one\n2020-01-01T00:00:02Z two\n2999-01-01T00:00:00Z three\n",
		},
	} {
		t.Run(name, func(t *testing.T) { sameText(t, read(t, m, testRun, tc.opts), tc.want) })
	}
}

func follow(ctx context.Context, m *Manager, w io.Writer) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- m.Read(ctx, testRun, ReadOptions{Follow: true}, w) }()
	return ended
}

func TestFollowHasNoGapAndNoEndAcrossRotation(t *testing.T) {
	m := open(t, testConfig(t, 32<<10, 3))
	stdout, _ := prepare(t, m, testRun)
	var got sharedText
	ended := follow(t.Context(), m, &got)
	const bursts, perBurst = 50, 300
	written := 0
	for i := range bursts {
		burst := numbered(i*perBurst, (i+1)*perBurst)
		write(t, stdout, burst)
		written += len(burst)
		await(t, "the follower", func() bool { return len(got.String()) >= written })
	}
	write(t, stdout, "last words")
	check(t, m.Finish(testRun))
	check(t, <-ended)
	sameText(t, got.String(), numbered(0, bursts*perBurst)+"last words")
}

func TestAStuckReaderHoldsUpNothing(t *testing.T) {
	m := open(t, testConfig(t, 32<<10, 2))
	stdout, _ := prepare(t, m, testRun)
	reader, stuck := io.Pipe()
	ended := follow(t.Context(), m, stuck)
	write(t, stdout, "first\n")
	_, err := reader.Read(make([]byte, 1))
	check(t, err)

	write(t, stdout, numbered(0, 5000)+"end\n")
	awaitLastLine(t, m, "end\n")
	check(t, m.Finish(testRun))

	go func() { stuck.CloseWithError(<-ended) }()
	rest, err := io.ReadAll(reader)
	check(t, err)
	if !strings.HasSuffix(string(rest), "end\n") {
		t.Errorf("the reader did not catch up: it got %d bytes", len(rest))
	}
}

func TestFollowEndsWithItsContextOrItsLimit(t *testing.T) {
	m := open(t, testConfig(t, 0, 0))
	stdout, _ := prepare(t, m, testRun)
	write(t, stdout, "hello\n")
	sameText(t, read(t, m, testRun, ReadOptions{Follow: true, LimitBytes: new(int64(4))}), "hell")

	ctx, cancel := context.WithCancel(t.Context())
	var got sharedText
	ended := follow(ctx, m, &got)
	await(t, "the follower", func() bool { return got.String() != "" })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
