package main

import (
	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

func newKubeconfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig that points kubectl at this node",
		Long: `Print a kubeconfig that points kubectl at this node. The agent must be running with --api-listen.
Whoever holds it can run commands in every container: keep it as you would root's password.`,
		Example: `  (umask 077; sudo minilet kubeconfig > node.kubeconfig)
  kubectl --kubeconfig node.kubeconfig get pods`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			agent, err := connect(cmd)
			if err != nil {
				return err
			}
			issued, err := agent.Kubeconfig(cmd.Context())
			if err != nil {
				return err
			}
			config, err := yaml.JSONToYAML(issued)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(config)
			}
			return err
		},
	}
}
