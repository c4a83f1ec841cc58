package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

const (
	selectorTail = 10 // kubectl's
	longestLine  = 1 << 20
)

type logsCommand struct {
	containerChoice
	options          v1.PodLogOptions
	tail, limitBytes int64
	prefix           bool
	since            time.Duration
	sinceTime        string
}

func newLogsCommand() *cobra.Command {
	var logs logsCommand
	cmd := &cobra.Command{
		Use:   "logs (POD | TYPE/NAME) [CONTAINER] | logs -l SELECTOR",
		Short: "Print a container's log",
		Example: `  minilet logs web -f --tail 20
  minilet logs web -c nginx --previous
  minilet logs deploy/web
  minilet logs -l app=web -f --prefix`,
		RunE: logs.run,
	}
	logs.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&logs.labels, "selector", "l", "", "print the logs of all pods with these labels; --tail is then 10 unless given")
	flags.BoolVar(&logs.prefix, "prefix", false, "put the pod and the container before each line")
	flags.BoolVarP(&logs.options.Follow, "follow", "f", false, "keep printing until the container ends")
	flags.BoolVarP(&logs.options.Previous, "previous", "p", false, "print the log of the container's previous run")
	flags.BoolVar(&logs.options.Timestamps, "timestamps", false, "put the time before each line")
	flags.Int64Var(&logs.tail, "tail", -1, "print only this many of the last lines; -1 is all")
	flags.Int64Var(&logs.limitBytes, "limit-bytes", 0, "stop after this many bytes")
	flags.DurationVar(&logs.since, "since", 0, "print only lines newer than this, such as 5s, 2m or 3h")
	flags.StringVar(&logs.sinceTime, "since-time", "", "print only lines after this time (RFC 3339)")
	cmd.MarkFlagsMutuallyExclusive("since", "since-time")
	return cmd
}

func (l *logsCommand) run(cmd *cobra.Command, args []string) error {
	switch {
	case l.labels != "" && len(args) > 0:
		return errors.New("only a selector (-l) or a POD name is allowed")
	case l.labels != "" && !cmd.Flags().Changed("tail"):
		l.tail = selectorTail
	case l.labels == "" && len(args) == 0, len(args) > 2:
		return fmt.Errorf("expected 'logs POD [CONTAINER]'; see '%s --help'", cmd.CommandPath())
	case len(args) == 2 && l.name != "":
		return errors.New("only one of -c or an inline [CONTAINER] arg is allowed")
	case len(args) == 2:
		l.name = args[1]
	}
	if err := l.setLimits(); err != nil {
		return err
	}
	agent, err := connect(cmd)
	if err != nil {
		return err
	}
	pods, err := l.pods(cmd, agent, args)
	if err != nil {
		return err
	}
	return l.print(cmd, agent, pods)
}

func (l *logsCommand) pods(cmd *cobra.Command, agent *client.Client, args []string) ([]*v1.Pod, error) {
	if l.labels == "" {
		pod, err := l.pod(cmd.Context(), agent, args[0])
		return []*v1.Pod{pod}, err
	}
	q := l.query(client.Pods, "")
	pods, err := client.ListAs[v1.Pod](cmd.Context(), agent, q)
	if err == nil && len(pods) == 0 {
		reportNothing(cmd, []client.Query{q})
	}
	return pods, err
}

// print takes the pods one after another, or follows them all at once. One that has no log does not hide the others'.
func (l *logsCommand) print(cmd *cobra.Command, agent *client.Client, pods []*v1.Pod) error {
	failures := make([]error, len(pods))
	var following sync.WaitGroup
	for i, pod := range pods {
		options := l.options
		if options.Container, failures[i] = l.container(cmd, pod); failures[i] != nil {
			continue
		}
		following.Go(func() {
			if len(pods) == 1 && !l.prefix {
				failures[i] = agent.Logs(cmd.Context(), pod, options, cmd.OutOrStdout())
				return
			}
			lines := &lineWriter{out: cmd.OutOrStdout()}
			if l.prefix {
				lines.prefix = fmt.Sprintf("[pod/%s/%s] ", pod.Name, options.Container)
			}
			failures[i] = errors.Join(agent.Logs(cmd.Context(), pod, options, lines), lines.flush())
		})
		if !options.Follow {
			following.Wait()
		}
	}
	following.Wait()
	return errors.Join(failures...)
}

// lineWriter passes on each line in one write, which a file does not mix with another.
type lineWriter struct {
	out     io.Writer
	prefix  string
	pending []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		w.pending = append(w.pending, part...)
		if bytes.HasSuffix(part, []byte("\n")) || len(w.pending) > longestLine {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(w.out, "%s%s\n", w.prefix, bytes.TrimSuffix(w.pending, []byte("\n")))
	w.pending = w.pending[:0]
	return err
}

func (l *logsCommand) setLimits() error {
	switch {
	case l.tail < -1:
		return errors.New("--tail must be greater than or equal to -1")
	case l.since < 0:
		return errors.New("--since must be greater than 0")
	case l.limitBytes < 0:
		return errors.New("--limit-bytes must be greater than 0")
	}
	if l.tail >= 0 {
		l.options.TailLines = &l.tail
	}
	if l.limitBytes > 0 {
		l.options.LimitBytes = &l.limitBytes
	}
	if l.since > 0 {
		l.options.SinceSeconds = new(int64(math.Ceil(l.since.Seconds())))
	}
	if l.sinceTime != "" {
		since, err := time.Parse(time.RFC3339, l.sinceTime)
		if err != nil {
			return fmt.Errorf("--since-time %q is not a time such as 2026-01-02T15:04:05Z", l.sinceTime)
		}
		l.options.SinceTime = &metav1.Time{Time: since}
	}
	return nil
}
