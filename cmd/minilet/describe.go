package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
	"github.com/minilet/minilet/cmd/minilet/internal/describe"
)

func newDescribeCommand() *cobra.Command {
	var chosen selection
	cmd := &cobra.Command{
		Use:   "describe (TYPE [NAME...] | TYPE/NAME...)",
		Short: "Show objects in full, with their events",
		Example: `  minilet describe pod web
  minilet describe manifest web.yaml`,
		RunE: func(cmd *cobra.Command, args []string) error {
			agent, queries, err := chosen.resolve(cmd, args)
			if err != nil {
				return err
			}
			return describeAll(cmd, agent, queries)
		},
	}
	chosen.addFlags(cmd)
	return cmd
}

func describeAll(cmd *cobra.Command, agent *client.Client, queries []client.Query) error {
	var missing []error
	separator := ""
	for _, q := range queries {
		table, err := agent.Get(cmd.Context(), q)
		if apierrors.IsNotFound(err) {
			missing = append(missing, err)
		} else if err != nil {
			return err
		}
		for _, row := range table.Rows {
			description, err := describe.Object(cmd.Context(), agent, row.Object)
			if err != nil {
				return err
			}
			if _, err := io.WriteString(cmd.OutOrStdout(), separator+description); err != nil {
				return err
			}
			separator = "\n\n"
		}
	}
	if separator == "" && len(missing) == 0 {
		reportNothing(cmd, queries)
	}
	return errors.Join(missing...)
}
