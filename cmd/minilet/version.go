package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/minilet/minilet/agent"
	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

const versionTimeout = 2 * time.Second

func newVersionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of this binary, and of the agent if it can be reached",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(cmd.OutOrStdout(), "Client Version:", agent.Version())
			if clientOnly {
				return
			}
			// Not a failure: this is the first command that people run, before there is an agent.
			running, err := agentVersion(cmd)
			if err != nil {
				cmd.PrintErrln("The agent's version is unknown:", explain(err))
				return
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Server Version: %s\nKubernetes API: %s\n", running.Minilet, running.Kubernetes)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "do not ask the agent")
	return cmd
}

func agentVersion(cmd *cobra.Command) (client.Version, error) {
	running, err := connect(cmd)
	if err != nil {
		return client.Version{}, err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), versionTimeout)
	defer cancel()
	return running.Version(ctx)
}
