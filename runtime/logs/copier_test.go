package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const copierDirVariable = "LOGS_TEST_COPY_IN"

// TestMain lets the test binary be an agent that can be killed.
func TestMain(m *testing.M) {
	if dir := os.Getenv(copierDirVariable); dir != "" {
		if _, err := Open(killedConfig(dir)); err != nil {
			panic(err)
		}
		fmt.Println("copying")
		time.Sleep(time.Minute)
		return
	}
	m.Run()
}

func killedConfig(dir string) Config {
	return Config{SpoolDir: dir + "/spool", LogDir: dir + "/pods", MaxSize: 100 << 10, MaxFiles: 10000}
}

func TestOutputIsWrittenInCRIFormat(t *testing.T) {
	cfg := testConfig(t, 0, 0)
	m := open(t, cfg)
	stdout, stderr := prepare(t, m, testRun)
	write(t, stderr, "oops\r\n\n")
	awaitLastLine(t, m, "\n")
	exact, long := strings.Repeat("e", maxContent), strings.Repeat("l", maxContent)
	write(t, stdout, exact+"\n"+long+"tail\nno newline")
	check(t, m.Finish(testRun))

	log, err := os.ReadFile(cfg.LogDir + "/default_web_uid-1/app/0.log")
	check(t, err)
	stamps := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z `)
	sameText(t, stamps.ReplaceAllString(string(log), "T "),
		"T stderr F oops\r\nT stderr F \nT stdout F "+exact+"\nT stdout P "+long+"\nT stdout F tail\nT stdout P no newline\n")
	if left, _ := filepath.Glob(cfg.SpoolDir + "/*/*"); len(left) > 0 {
		t.Errorf("spool files are left: %v", left)
	}
}

func TestAnyBytesComeBackAsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		m := open(t, testConfig(t, 1+random.Int64N(100<<10), 10000))
		stdout, _ := prepare(t, m, testRun)
		output, lineLength := make([]byte, random.IntN(200<<10)), 100<<random.IntN(10)
		for i := range output {
			if output[i] = "\x00\r FP\xffa"[random.IntN(7)]; random.IntN(lineLength) == 0 {
				output[i] = '\n'
			}
		}
		for chunk := range slices.Chunk(output, 1+random.IntN(20<<10)) {
			write(t, stdout, string(chunk))
		}
		check(t, m.Finish(testRun))
		sameText(t, read(t, m, testRun, ReadOptions{}), string(output))

		lines := slices.Collect(strings.Lines(string(output)))
		tail := random.IntN(len(lines) + 2)
		sameText(t, read(t, m, testRun, ReadOptions{TailLines: new(int64(tail))}), strings.Join(lines[max(0, len(lines)-tail):], ""))
	}
}

func TestKillingTheCopierLosesAndRepeatsNothing(t *testing.T) {
	dir := t.TempDir()
	m := open(t, killedConfig(dir))
	stdout, _ := prepare(t, m, testRun)
	check(t, m.Close())
	const rounds, perRound = 30, 5000
	random := rand.New(rand.NewPCG(3, 4))
	for round := range rounds {
		agent := exec.Command(os.Args[0])
		agent.Env = append(os.Environ(), copierDirVariable+"="+dir)
		started, err := agent.StdoutPipe()
		check(t, err)
		check(t, agent.Start())
		_, err = started.Read(make([]byte, 1))
		check(t, err)
		write(t, stdout, numbered(round*perRound, (round+1)*perRound))
		time.Sleep(time.Duration(random.IntN(1500)) * time.Microsecond) // To vary the moment of the kill.
		check(t, agent.Process.Kill())
		_ = agent.Wait()
	}
	m = open(t, killedConfig(dir))
	check(t, m.Finish(testRun))
	sameText(t, read(t, m, testRun, ReadOptions{}), numbered(0, rounds*perRound))
}

// Each case is what a kill between two steps leaves, after "one" was copied and while "two" and "three" are spooled.
func TestRecoveryFromEachInterruptedStep(t *testing.T) {
	const stamp = "2030-01-01T00:00:00.000000000Z"
	for name, interrupt := range map[string]func(t *testing.T, log string){
		"before the checkpoint": func(t *testing.T, log string) { write(t, openToAppend(t, log), stamp+" stdout F two\n") },
		"in a record": func(t *testing.T, log string) {
			write(t, openToAppend(t, log), stamp+" stdout F two\n"+stamp+" stdout F thr")
		},
		"in a rotation": func(t *testing.T, log string) { check(t, os.Rename(log, log+".1")) },
		"by a power cut": func(t *testing.T, log string) {
			write(t, openToAppend(t, log), strings.Repeat("\x00", 100<<10))
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := testConfig(t, 0, 0)
			m := open(t, cfg)
			stdout, _ := prepare(t, m, testRun)
			write(t, stdout, "one\n")
			awaitLastLine(t, m, "one\n")
			check(t, m.Close())
			write(t, stdout, "two\nthree\n")
			interrupt(t, cfg.logPath(testRun))

			m = open(t, cfg)
			awaitLastLine(t, m, "three\n")
			sameText(t, read(t, m, testRun, ReadOptions{}), "one\ntwo\nthree\n")
		})
	}
}

// The container writes flat out, which is far more than the 6 MB/s at which the kubelet's limit fails.
func TestSizeLimitHoldsUnderAFastWriter(t *testing.T) {
	cfg := testConfig(t, 1<<20, 3)
	m := open(t, cfg)
	stdout, _ := prepare(t, m, testRun)
	burst := numbered(0, 6000)
	for range 100 {
		write(t, stdout, burst)
		files := logFiles(t, cfg)
		for _, file := range files {
			if info, err := os.Stat(file); err == nil && info.Size() > cfg.MaxSize {
				t.Fatalf("%s has %d bytes", file, info.Size())
			}
		}
	}
	write(t, stdout, "end\n")
	awaitLastLine(t, m, "end\n")
	await(t, "the spool to be freed", func() bool {
		var stat unix.Stat_t
		check(t, unix.Stat(stdout.Name(), &stat))
		return stat.Blocks*512 <= 2*reserveSize
	})
	if files := logFiles(t, cfg); len(files) != cfg.MaxFiles {
		t.Errorf("the log has the files %v", files)
	}
	if kept := read(t, m, testRun, ReadOptions{}); !strings.HasSuffix(strings.Repeat(burst, 10)+"end\n", kept) || len(kept) < 1<<20 {
		t.Errorf("the %d bytes that are kept are not the end of the output", len(kept))
	}
}

func TestOnlyTheCurrentAndPreviousRunAreKept(t *testing.T) {
	cfg := testConfig(t, 50, 5)
	m := open(t, cfg)
	run := testRun
	for run.Attempt = range int32(12) {
		stdout, _ := prepare(t, m, run)
		write(t, stdout, "first\nsecond\n")
		check(t, m.Finish(run))
	}
	var names []string
	for _, file := range logFiles(t, cfg) {
		names = append(names, filepath.Base(file))
	}
	sameText(t, strings.Join(names, " "), "10.log 10.log.1 11.log 11.log.1")
	if err := m.Read(t.Context(), testRun, ReadOptions{}, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("reading a pruned run: %v", err)
	}
}

func TestPrepareAndFinishCanBeRepeated(t *testing.T) {
	m := open(t, testConfig(t, 0, 0))
	for _, line := range []string{"one\n", "two\n"} {
		stdout, _ := prepare(t, m, testRun)
		write(t, stdout, line)
		prepare(t, m, testRun)
		check(t, m.Finish(testRun))
		check(t, m.Finish(testRun))
	}
	sameText(t, read(t, m, testRun, ReadOptions{}), "one\ntwo\n")
}

func TestOthersLogsInTheDirectoryAreLeftAlone(t *testing.T) {
	cfg := testConfig(t, 0, 0)
	foreign := cfg.LogDir + "/kube-system_dns_uid-9"
	check(t, os.MkdirAll(foreign, 0o755))
	m := open(t, cfg)
	run := testRun
	run.Pod = strings.Repeat("p", 253)
	prepare(t, m, run)
	check(t, m.Finish(run))
	check(t, m.Close())

	m = open(t, cfg)
	sameText(t, fmt.Sprint(m.Pods()), "[uid-1]")
	check(t, m.Remove("uid-9"))
	check(t, m.Purge())
	if left, _ := filepath.Glob(filepath.Dir(cfg.LogDir) + "/*/*"); !slices.Equal(left, []string{foreign}) {
		t.Errorf("left: %v", left)
	}
}

func TestNamesCannotLeaveTheDirectories(t *testing.T) {
	m := open(t, testConfig(t, 0, 0))
	for _, run := range []Run{{UID: "../../x", Container: "app"}, {UID: "u", Container: ".."}} {
		if _, _, err := m.Prepare(run); err == nil {
			t.Errorf("%+v was accepted", run)
		}
	}
}

func BenchmarkPrepareAndFinish(b *testing.B) {
	m := open(b, testConfig(b, 0, 0))
	for run := testRun; b.Loop(); run.Attempt++ {
		_, _, err := m.Prepare(run)
		check(b, errors.Join(err, m.Finish(run)))
	}
}

func BenchmarkCopy(b *testing.B) {
	m := open(b, testConfig(b, 0, 0))
	output := numbered(0, 100000)
	b.SetBytes(int64(len(output)))
	for run := testRun; b.Loop(); run.Attempt++ {
		stdout, _ := prepare(b, m, run)
		write(b, stdout, output)
		check(b, errors.Join(m.Finish(run), stdout.Close()))
	}
}
