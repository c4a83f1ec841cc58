//go:build privileged

package e2e

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// transcript is a file for the output of a command that is still running.
type transcript struct {
	*os.File
	n *node.Node
}

func newTranscript(t *testing.T, n *node.Node) transcript {
	t.Helper()
	file, err := os.CreateTemp(n.Dir, "transcript")
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return transcript{file, n}
}

func (o transcript) String() string { return o.n.ReadFile(o.Name()) }

func (o transcript) await(pattern string) {
	o.n.Eventually(func() error {
		if text := o.String(); !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("the output does not match %q:\n%s", pattern, text)
		}
		return nil
	})
}

func TestExecPassesInputTerminalAndExitCode(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", waiter)
		pod.Await(node.Ready)
		input := strings.Repeat("a line of input\x00\xff\r\n", 50_000)
		got := n.Try(input, "exec", "-i", "web", "--", "sh", "-c", "cat; echo complaint >&2; exit 7")
		if got.Stdout != input || !strings.HasPrefix(got.Stderr, "complaint\n") || got.Code != 7 {
			t.Errorf("exec gives %d of %d bytes, the errors %q and code %d", len(got.Stdout), len(input), got.Stderr, got.Code)
		}
		if got := n.Try("", "exec", "web", "--", "no-such-program"); got.Code == 0 || !strings.Contains(got.Stderr, "no-such-program") {
			t.Errorf("exec of a missing program gives %+v", got)
		}

		shell := n.Command(t.Context(), "exec", "-it", "web", "--", "sh")
		terminal, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 24, Cols: 80})
		must(t, err)
		defer terminal.Close()
		screen := newTranscript(t, n)
		go func() { _, _ = io.Copy(screen, terminal) }() // It ends with an error when the terminal closes.
		screen.await("# ")
		fmt.Fprint(terminal, "while stty size; do sleep 0.1; done\r")
		screen.await("24 80")
		must(t, pty.Setsize(terminal, &pty.Winsize{Rows: 30, Cols: 100}))
		screen.await("30 100")
		fmt.Fprint(terminal, "\x03") // Ctrl-C is for the loop, not for the CLI.
		screen.await(`(?s)30 100.*# `)
		fmt.Fprint(terminal, "exit 5\r")
		if err := shell.Wait(); shell.ProcessState.ExitCode() != 5 {
			t.Errorf("the shell has ended with %v, want code 5:\n%s", err, screen)
		}

		abandoned := n.Command(t.Context(), "exec", "web", "--", "sleep", "1001")
		must(t, abandoned.Start())
		awaitInside(pod, "main", "ps | grep -q 'slee[p] 1001'")
		must(t, abandoned.Process.Kill())
		_ = abandoned.Wait()
		awaitInside(pod, "main", "! ps | grep -q 'slee[p] 1001'")
	})
}

func TestLogsFlagsChooseWhatIsPrinted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			restartPolicy: OnFailure
			containers:
			- name: main
			  command:
			  - sh
			  - -c
			  - |
			    mkdir /timeline/ran 2>/dev/null && echo first run >&2 && exit 1
			    echo one; /testapp pause await=two; echo two; /testapp pause await=end; printf three`)
		pod.Await(node.Restarted("main", 1), node.Started("main"))
		followed, follower := newTranscript(t, n), n.Command(t.Context(), "logs", "-f", "web")
		follower.Stdout = followed.File
		must(t, follower.Start())
		followed.await("one\n")

		// --since-time counts in whole seconds.
		between := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(between))
		pod.Switch("two", true)
		followed.await("two\n")
		for flag, want := range map[string]string{
			"--previous": "first run\n", "--tail=1": "two\n", "--tail=0": "", "--since=1h": "one\ntwo\n", "--limit-bytes=5": "one\nt",
			"--since-time=" + between.Format(time.RFC3339): "two\n",
		} {
			if got := pod.Logs("main", flag); got != want {
				t.Errorf("logs %s prints %q, want %q", flag, got, want)
			}
		}
		time.Sleep(time.Until(between.Add(time.Second)))
		if got := pod.Logs("main", "--since=1s"); strings.Contains(got, "one") {
			t.Errorf("logs --since=1s prints %q", got)
		}
		stamp, text, _ := strings.Cut(pod.Logs("main", "--timestamps", "--tail=1"), " ")
		if at, err := time.Parse(time.RFC3339Nano, stamp); err != nil || at.Before(between) || text != "two\n" {
			t.Errorf("logs --timestamps prints %q before %q", stamp, text)
		}

		pod.Switch("end", true)
		must(t, follower.Wait())
		if got := followed.String(); got != "one\ntwo\nthree" {
			t.Errorf("logs -f has printed %q", got)
		}

		must(t, os.Remove(fmt.Sprintf("%s/default_web_%s/main/0.log", n.LogDir, pod.Get().UID)))
		if got := n.Try("", "logs", "--previous", "web"); got.Code == 0 || !strings.Contains(got.Stderr, `"web" is no longer on this node`) {
			t.Errorf("a log that has gone gives %+v", got)
		}
	})
}

func TestPodsAreSelectedWatchedCompletedAndMadeAnew(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		apply := func(name, tier string) *node.Pod {
			return n.ApplyPod(name, waiter, func(pod *v1.Pod) { pod.Labels = map[string]string{"tier": tier} })
		}
		web, db, other := apply("web", "front"), apply("db", "back"), apply("other/worker", "back")
		first := web.Await(node.Ready)
		web.AwaitMarks("main start")
		db.Await(node.Ready)
		other.Await(node.Ready)
		for command, want := range map[string]string{
			"get pods -o name -l tier=front":          "pod/web\n",
			"get pods -o name -A -l tier!=front":      "pod/db\npod/worker\n",
			"get pods -o name -l !tier":               "",
			"__completeNoDesc logs w":                 "web\n:4\n",
			"__completeNoDesc exec -n other w":        "worker\n:4\n",
			"__completeNoDesc delete pod d":           "db\n:4\n",
			"__completeNoDesc logs web --container=m": "main\n:4\n",
		} {
			if got := n.Minilet(strings.Fields(command)...); got != want {
				t.Errorf("%s prints %q, want %q", command, got, want)
			}
		}

		watched, watcher := newTranscript(t, n), n.Command(t.Context(), "get", "pods", "-w", "-l", "tier in (front)")
		watcher.Stdout = watched.File
		must(t, watcher.Start())
		watched.await(`web +1/1 +Running`)
		n.Minilet("delete", "pod", "db", "web")
		web.Await(node.Replacing(first), node.Ready)
		web.AwaitOrder("main start", "main SIGTERM", "main exit", "main start")
		watched.await(`(?s)Terminating.*web +1/1 +Running`)
		if strings.Contains(watched.String(), "db") {
			t.Errorf("the watch shows a pod that is not selected:\n%s", watched)
		}
		n.StopAgent()
		if watcher.Wait() == nil {
			t.Error("the watch has ended in success, although the agent has stopped")
		}
	})
}
