package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "minilet",
		Short:         "Run Kubernetes pods on one machine, from a directory of manifests",
		SilenceUsage:  true,
		SilenceErrors: true, // main prints them
	}
	root.PersistentFlags().String("config", "", "configuration file (default /etc/minilet/minilet.yaml, if present)")
	root.PersistentFlags().String("run-dir", "/run/minilet", "directory of the agent's socket and other state that a reboot clears")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newGetCommand(),
		newDescribeCommand(),
		newLogsCommand(),
		newExecCommand(),
		newWaitCommand(),
		newDeleteCommand(),
		newTopCommand(),
		newCordonCommand(),
		newUncordonCommand(),
		newDrainCommand(),
		newLabelCommand(),
		newTaintCommand(),
		newKubeconfigCommand(),
		newVersionCommand(),
		newRunCommand(),
		newCheckCommand(),
		newResetCommand(),
		newDoctorCommand(),
	)
	return root
}
