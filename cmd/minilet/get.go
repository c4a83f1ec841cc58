package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

type getCommand struct {
	selection
	format         format
	sortBy         string
	watch          bool
	ignoreNotFound bool
}

func newGetCommand() *cobra.Command {
	var get getCommand
	cmd := &cobra.Command{
		Use:   "get (TYPE[,TYPE...] [NAME...] | TYPE/NAME...)",
		Short: "List pods, events, manifests and other objects",
		Example: `  minilet get pods -A -o wide
  minilet get manifests
  minilet get events --sort-by .lastTimestamp
  minilet get pod/web -o jsonpath='{.status.podIP}'`,
		RunE: get.run,
	}
	get.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&get.format.output, "output", "o", "", "wide, json, yaml, name or jsonpath=TEMPLATE")
	flags.BoolVar(&get.format.noHeaders, "no-headers", false, "print one line for each object, and nothing else")
	flags.BoolVar(&get.format.showLabels, "show-labels", false, "add a column of labels")
	flags.StringVar(&get.sortBy, "sort-by", "", "sort by a field, such as .metadata.creationTimestamp")
	flags.BoolVarP(&get.watch, "watch", "w", false, "after the list, print each change")
	flags.BoolVar(&get.ignoreNotFound, "ignore-not-found", false, "say nothing, and succeed, if an object does not exist")
	completeFlag(cmd, "output", cobra.FixedCompletions([]string{"wide", "json", "yaml", "name", "jsonpath="}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (g *getCommand) run(cmd *cobra.Command, args []string) error {
	agent, queries, err := g.resolve(cmd, args)
	if err != nil {
		return err
	}
	if g.watch && len(queries) > 1 {
		return errors.New("you may only watch a single resource or type of resource")
	}
	g.format.showNamespace = g.allNamespaces
	g.format.showKind = slices.ContainsFunc(queries, func(q client.Query) bool { return q.Resource.Type() != queries[0].Resource.Type() })
	g.format.asList = !g.watch && (len(queries) > 1 || queries[0].Name == "")
	out, err := g.format.printer(cmd.OutOrStdout())
	if err != nil {
		return err
	}

	var table client.Table
	var missing []error
	found := 0
	for _, q := range queries {
		if table, err = agent.Get(cmd.Context(), q); apierrors.IsNotFound(err) {
			missing = append(missing, err)
		} else if err != nil {
			return err
		}
		if err := sortRows(table.Rows, g.sortBy); err != nil {
			return err
		}
		for _, row := range table.Rows {
			out.add(q.Resource, table.Columns, row)
			found++
		}
	}
	if err := out.flush(); err != nil {
		return err
	}

	switch {
	case len(missing) > 0 && !g.ignoreNotFound:
		return errors.Join(missing...)
	case g.watch:
		return agent.Watch(cmd.Context(), queries[0], table.ResourceVersion, func(_ watch.EventType, row client.Row) error {
			out.add(queries[0].Resource, table.Columns, row)
			return out.flush()
		})
	case found == 0 && g.format.isTable() && !g.ignoreNotFound:
		reportNothing(cmd, queries)
	}
	return nil
}
