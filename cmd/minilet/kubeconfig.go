package main

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

type kubeconfigOptions struct {
	account, namespace string
	duration           time.Duration
}

func newKubeconfigCommand() *cobra.Command {
	var o kubeconfigOptions
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig that points kubectl at this node",
		Long: `Print a kubeconfig that points kubectl at this node.
Whoever holds the plain one can run commands in every container: keep it as you would root's password.
One for a ServiceAccount can do only what that account's roles allow, and ends with its duration or its account.`,
		Example: `  (umask 077; sudo minilet kubeconfig > node.kubeconfig)
  kubectl --kubeconfig node.kubeconfig get pods
  (umask 077; sudo minilet kubeconfig --service-account ci -n shop --duration 720h > ci.kubeconfig)`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			issued, err := o.issue(cmd)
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
	cmd.Flags().StringVar(&o.account, "service-account", "", "act as this ServiceAccount, and not as the administrator")
	cmd.Flags().StringVarP(&o.namespace, "namespace", "n", "default", "namespace of the account")
	cmd.Flags().DurationVar(&o.duration, "duration", 365*24*time.Hour, "how long the account's token lasts; at least 10m")
	return cmd
}

func (o kubeconfigOptions) issue(cmd *cobra.Command) (json.RawMessage, error) {
	// A script whose variable is empty must not get root's credentials.
	if given := cmd.Flags().Changed; o.account == "" && (given("service-account") || given("namespace") || given("duration")) {
		return nil, errors.New("--service-account needs a name: the administrator's kubeconfig has no namespace and no end")
	}
	agent, err := connect(cmd)
	if err != nil {
		return nil, err
	}
	if o.account == "" {
		return agent.Kubeconfig(cmd.Context())
	}
	return agent.AccountKubeconfig(cmd.Context(), o.namespace, o.account, o.duration)
}
