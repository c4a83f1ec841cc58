package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
)

func newTaintCommand() *cobra.Command {
	var overwrite bool
	cmd := &cobra.Command{
		Use:   "taint [node [NAME]] (KEY[=VALUE]:EFFECT | KEY[:EFFECT]-)...",
		Short: "Set or remove taints of this node",
		Long: `Set or remove taints of this node. A pod that does not tolerate a NoSchedule taint waits, and
one that does not tolerate a NoExecute taint is evicted too. PreferNoSchedule matters only in a cluster.`,
		Example: `  minilet taint dedicated=video:NoSchedule
  minilet taint dedicated-`,
		RunE: func(cmd *cobra.Command, args []string) error {
			target, changes, err := splitChanges(cmd, args)
			if err == nil {
				_, err = editNode(cmd, target, func(node *v1.Node) (string, error) { return retaint(node, changes, overwrite) })
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&overwrite, "overwrite", false, "allow a taint to be given another value")
	return cmd
}

// retaint leaves it to the agent to say whether keys, values and effects are well formed.
func retaint(node *v1.Node, changes []string, overwrite bool) (outcome string, err error) {
	outcome = "untainted"
	for _, change := range changes {
		spec, removes := strings.CutSuffix(change, "-")
		pair, effect, _ := strings.Cut(spec, ":")
		key, value, _ := strings.Cut(pair, "=")
		named := func(t v1.Taint) bool { return t.Key == key && (effect == "" || string(t.Effect) == effect) }
		i := slices.IndexFunc(node.Spec.Taints, named)
		switch {
		case removes && i < 0:
			return "", fmt.Errorf("taint %q not found", spec)
		case removes:
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, named)
			continue
		case effect == "":
			return "", fmt.Errorf("taint %q needs an effect: add :NoSchedule, :PreferNoSchedule or :NoExecute", spec)
		case i < 0:
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)})
		case node.Spec.Taints[i].Value != value && !overwrite:
			return "", fmt.Errorf("node %s already has the taint %s, and --overwrite is false", node.Name, node.Spec.Taints[i].ToString())
		default:
			node.Spec.Taints[i].Value = value
		}
		outcome = "tainted"
	}
	return outcome, nil
}
