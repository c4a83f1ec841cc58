package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/minilet/minilet/test/vm/internal/payload"
)

// suiteTimeout is short of the host's limit, so that a hung test yields its stacks and the journal.
const suiteTimeout = 10 * time.Minute

// guestEnv tells package testhost that the guest is disposable, and where its ready-made files are.
var guestEnv = []string{
	"TESTHOST=1",
	"TESTHOST_COMMAND=" + payload.Bin + "/testhost",
	"TESTHOST_IMAGE=" + payload.Image,
	"TESTHOST_MINILET=/usr/bin/minilet",
}

// runner is the guest's side: it works through the suites, and sends what is written to it to the host.
type runner struct {
	events   *json.Encoder
	progress payload.Progress
}

func serve(ctx context.Context) error {
	if err := payload.CheckGuest(); err != nil {
		return err
	}
	port, err := os.OpenFile("/dev/virtio-ports/events", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	r := &runner{events: json.NewEncoder(port)}
	ending, err := r.work(ctx)
	if err != nil {
		fmt.Fprintln(r, "vm:", err)
		r.printJournal(ctx)
		ending = payload.Failed
	}
	if err := r.events.Encode(event{Ending: ending}); err != nil {
		return err
	}
	if ending == payload.Reboot {
		if err := exec.CommandContext(ctx, "systemctl", "reboot").Run(); err != nil && ctx.Err() == nil {
			fmt.Fprintln(os.Stderr, "vm: systemctl reboot:", err) // The shutdown may have killed it.
		}
	}
	<-ctx.Done()
	return nil
}

func (r *runner) Write(output []byte) (int, error) {
	return len(output), r.events.Encode(event{Output: output})
}

func (r *runner) work(ctx context.Context) (payload.Ending, error) {
	var err error
	if r.progress, err = payload.LoadProgress(); err != nil {
		return "", err
	}
	for len(r.progress.Suites) > 0 {
		if err := r.prepare(ctx); err != nil {
			return "", err
		}
		if err := errors.Join(r.progress.Save(), r.runSuite(ctx, r.progress.Suites[0])); err != nil {
			return "", err
		}
		if request := r.progress.Request; request != "" {
			r.progress.Request = ""
			return request, r.progress.Save()
		}
		r.progress = payload.Progress{Suites: r.progress.Suites[1:], Failed: r.progress.Failed}
	}
	if len(r.progress.Failed) > 0 {
		fmt.Fprintln(r, "FAIL:", strings.Join(slices.Compact(r.progress.Failed), ", "))
		return payload.Failed, nil
	}
	return payload.Passed, nil
}

// prepare gives the guest its network and, once, the package. The service is left stopped, so that it
// gets in the way of no test. A test that is resuming finds no network.
func (r *runner) prepare(ctx context.Context) error {
	if r.progress.Test != "" {
		return nil
	}
	script := payload.Connect
	if r.progress.Install {
		script += "\ndpkg --install " + payload.Package + "\nsystemctl disable --now minilet"
	}
	r.progress.Install = false
	if output, err := exec.CommandContext(ctx, "sh", "-ec", script).CombinedOutput(); err != nil {
		return fmt.Errorf("prepare the guest: %w\n%s", err, output)
	}
	return nil
}

// runSuite runs a test binary until it ends or one of its tests asks for a new boot.
func (r *runner) runSuite(ctx context.Context, suite payload.Suite) error {
	skip, err := r.testsToSkip(ctx, suite)
	if err != nil {
		return err
	}
	argv := []string{testBinary(suite), "-test.v", "-test.timeout=" + suiteTimeout.String(), "-test.run=" + suite.Run, "-test.skip=" + skip}
	if suite.Throwaway {
		argv = slices.Insert(argv, 0, filepath.Join(payload.Bin, "testhost"))
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = filepath.Join(payload.Source, suite.Package)
	cmd.Env = append(os.Environ(), guestEnv...)
	cmd.Stdout = io.MultiWriter(r, &output)
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = time.Second // A daemon that a test started may hold the pipe.
	fmt.Fprintf(r, "=== package %s\n", suite.Package)
	start := time.Now()
	runErr := cmd.Run()
	if r.progress, err = payload.LoadProgress(); err != nil {
		return err
	}

	if bytes.Contains(output.Bytes(), []byte("no tests to run")) {
		runErr = fmt.Errorf("no test matches %q", suite.Run)
	}
	if suiteFailed(runErr, output.Bytes(), r.progress.Request != "") {
		fmt.Fprintf(r, "FAIL\t%s\t%v\n", suite.Package, runErr)
		r.progress.Failed = append(r.progress.Failed, suite.Package)
		r.printJournal(ctx)
	} else if r.progress.Request == "" {
		fmt.Fprintf(r, "ok\t%s\t%v\n", suite.Package, time.Since(start).Round(time.Second))
	}
	return nil
}

// suiteFailed judges a test binary. One that left for a new boot has no exit code to go by.
func suiteFailed(runErr error, output []byte, interrupted bool) bool {
	if interrupted {
		return regexp.MustCompile(`(?m)^--- FAIL: `).Match(output)
	}
	return runErr != nil && !errors.Is(runErr, exec.ErrWaitDelay)
}

// testsToSkip adds to the suite's own pattern the tests that ran before the one that is resuming.
func (r *runner) testsToSkip(ctx context.Context, suite payload.Suite) (string, error) {
	if r.progress.Test == "" {
		return suite.Skip, nil
	}
	list := exec.CommandContext(ctx, testBinary(suite), "-test.list=^Test")
	list.Dir, list.Env = filepath.Join(payload.Source, suite.Package), append(os.Environ(), guestEnv...)
	names, err := list.Output()
	if err != nil {
		return "", fmt.Errorf("list the tests of %s: %w", suite.Package, err)
	}
	before, _, found := strings.Cut("\n"+string(names), "\n"+r.progress.Test+"\n")
	if !found {
		return "", fmt.Errorf("cannot resume %s: only a top-level test can span boots", r.progress.Test)
	}
	skip := "^(" + strings.Join(strings.Fields(before), "|") + ")$"
	if suite.Skip != "" {
		skip += "|" + suite.Skip
	}
	return skip, nil
}

func (r *runner) printJournal(ctx context.Context) {
	journal, _ := exec.CommandContext(ctx, "journalctl", "--no-hostname", "--output=short-precise", "--lines=300").CombinedOutput()
	fmt.Fprintf(r, "=== the guest's journal\n%s=== end of the journal\n", journal)
}
