package main

import (
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
)

func newCordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cordon [NODE]",
		Short: "Admit no new pods; those that run go on",
		RunE:  func(cmd *cobra.Command, args []string) error { _, err := editNode(cmd, args, cordon(true)); return err },
	}
}

func newUncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "uncordon [NODE]",
		Short: "Admit pods again, after a cordon or a drain",
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := editNode(cmd, args, cordon(false))
			return err
		},
	}
}

func cordon(on bool) func(*v1.Node) (string, error) {
	return func(node *v1.Node) (string, error) {
		outcome := "uncordoned"
		if on {
			outcome = "cordoned"
		}
		if node.Spec.Unschedulable == on {
			outcome = "already " + outcome
		}
		node.Spec.Unschedulable = on
		return outcome, nil
	}
}
