package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

type deleteCommand struct {
	selection
	all, wait      bool
	now, force     bool
	ignoreNotFound bool
	gracePeriod    int64
	timeout        time.Duration
}

func newDeleteCommand() *cobra.Command {
	var del deleteCommand
	cmd := &cobra.Command{
		Use:   "delete (pod | job | pvc) (NAME... | -l SELECTOR | --all)",
		Short: "Make a pod anew, run a Job again, or delete a claim and its data",
		Long: `Stop a pod or a Job, which is then made anew from its manifest, or delete a claim and its data.
A CronJob's Job is only removed. To remove another Job or a pod for good, remove it from the manifest directory.`,
		Example: `  minilet delete pod web --grace-period 5
  minilet delete job migrate
  minilet delete pvc old-data`,
		RunE: del.run,
	}
	del.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&del.all, "all", false, "delete every object of the type in the namespace")
	flags.Int64Var(&del.gracePeriod, "grace-period", -1, "seconds that a pod has to stop; negative is the pod's own, and 0 needs --force")
	flags.BoolVar(&del.now, "now", false, "the same as --grace-period=1")
	flags.BoolVar(&del.force, "force", false, "allow a grace period of 0, and make that the default")
	flags.BoolVar(&del.wait, "wait", true, "return only when the objects are gone")
	flags.DurationVar(&del.timeout, "timeout", 0, "how long to wait; 0 is as long as it takes")
	flags.BoolVar(&del.ignoreNotFound, "ignore-not-found", false, "succeed if an object does not exist")
	cmd.MarkFlagsMutuallyExclusive("now", "grace-period")
	return cmd
}

func (d *deleteCommand) run(cmd *cobra.Command, args []string) error {
	agent, queries, err := d.resolve(cmd, args)
	if err != nil {
		return err
	}
	if err := d.requireChoice(queries, d.all); err != nil {
		return err
	}
	var failures []error
	var leaving []*waiting
	for _, q := range queries {
		deleted, err := d.delete(cmd, agent, q)
		failures = append(failures, err)
		leaving = append(leaving, beginWaiting(q, goal{deletion: true}, deleted))
	}
	if d.wait {
		ctx, cancel := withPatience(cmd.Context(), d.timeout)
		defer cancel()
		for _, objects := range leaving {
			objects.query.Labels, objects.query.Fields = "", "" // to leave the selection is not yet to be gone
			failures = append(failures, objects.finish(ctx, agent))
		}
	}
	return errors.Join(failures...)
}

// delete returns the objects whose deletion the agent has accepted, even if it refused that of others.
func (d *deleteCommand) delete(cmd *cobra.Command, agent *client.Client, q client.Query) ([]client.Row, error) {
	table, err := agent.Get(cmd.Context(), q)
	switch {
	case apierrors.IsNotFound(err) && d.ignoreNotFound:
		return nil, nil
	case err != nil:
		return nil, err
	case len(table.Rows) == 0:
		reportNothing(cmd, []client.Query{q})
	}
	var deleted []client.Row
	var refusals []error
	for _, row := range table.Rows {
		if err := agent.Delete(cmd.Context(), q.Resource, row.Object, d.graceSeconds()); err != nil {
			refusals = append(refusals, err)
			continue
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s %q deleted\n", q.Resource.Type(), row.Object.GetName())
		deleted = append(deleted, row)
	}
	return deleted, errors.Join(refusals...)
}

func (d *deleteCommand) graceSeconds() *int64 {
	switch {
	case d.now, d.gracePeriod == 0 && !d.force:
		return new(int64(1))
	case d.gracePeriod >= 0:
		return &d.gracePeriod
	case d.force:
		return new(int64(0))
	}
	return nil
}
