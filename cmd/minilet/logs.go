package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type logsCommand struct {
	containerChoice
	options          v1.PodLogOptions
	tail, limitBytes int64
	since            time.Duration
	sinceTime        string
}

func newLogsCommand() *cobra.Command {
	var logs logsCommand
	cmd := &cobra.Command{
		Use:   "logs POD [CONTAINER]",
		Short: "Print a container's log",
		Example: `  minilet logs web -f --tail 20
  minilet logs web -c nginx --previous`,
		RunE: logs.run,
	}
	logs.addFlags(cmd)
	flags := cmd.Flags()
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
	case len(args) == 0 || len(args) > 2:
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
	pod, err := l.pod(cmd.Context(), agent, args[0])
	if err != nil {
		return err
	}
	if l.options.Container, err = l.container(cmd, pod); err != nil {
		return err
	}
	return agent.Logs(cmd.Context(), pod, l.options, cmd.OutOrStdout())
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
