package main

import (
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func newLabelCommand() *cobra.Command {
	var overwrite bool
	cmd := &cobra.Command{
		Use:   "label [node [NAME]] (KEY=VALUE | KEY-)...",
		Short: "Set or remove labels of this node",
		Example: `  minilet label disk=ssd
  minilet label node disk-`,
		RunE: func(cmd *cobra.Command, args []string) error {
			target, changes, err := splitChanges(cmd, args)
			if err == nil {
				_, err = editNode(cmd, target, func(node *v1.Node) (string, error) { return relabel(node, changes, overwrite) })
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&overwrite, "overwrite", false, "allow a label to be given another value")
	return cmd
}

// relabel leaves it to the agent to say whether keys and values are well formed.
func relabel(node *v1.Node, changes []string, overwrite bool) (outcome string, err error) {
	before := maps.Clone(node.Labels)
	outcome = "unlabeled"
	for _, change := range changes {
		key, value, sets := strings.Cut(change, "=")
		switch current, exists := node.Labels[key]; {
		case sets && exists && current != value && !overwrite:
			return "", fmt.Errorf("'%s' already has a value (%s), and --overwrite is false", key, current)
		case sets:
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
			outcome = "labeled"
		case strings.HasSuffix(key, "-"):
			delete(node.Labels, strings.TrimSuffix(key, "-"))
		default:
			return "", fmt.Errorf("%q is neither KEY=VALUE nor KEY-", change)
		}
	}
	if maps.Equal(before, node.Labels) {
		return "not labeled", nil
	}
	return outcome, nil
}
