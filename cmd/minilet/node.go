package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
)

var nodeWords = []string{"no", "node", "nodes"}

// nodeName reads the ways in which kubectl is told a node, and also none: there is only one. It may return "".
func nodeName(args []string) (string, error) {
	words := args
	if len(args) == 1 {
		words = strings.SplitN(args[0], "/", 2)
	}
	if len(words) > 0 && slices.Contains(nodeWords, words[0]) {
		words = words[1:]
	}
	if len(words) > 1 {
		return "", fmt.Errorf("%q does not name this node; to change any other object, edit its manifest", strings.Join(args, " "))
	}
	return strings.Join(words, ""), nil
}

// splitChanges parts the arguments that name the node from those, at least one, that say what to change.
func splitChanges(cmd *cobra.Command, args []string) (target, changes []string, err error) {
	first := slices.IndexFunc(args, func(arg string) bool { return strings.ContainsAny(arg, "=:") || strings.HasSuffix(arg, "-") })
	if first < 0 {
		return nil, nil, fmt.Errorf("expected '%s'; see '%s --help'", cmd.Use, cmd.CommandPath())
	}
	return args[:first], args[first:], nil
}

// editNode changes the node that target names, and prints what change says has happened to it.
func editNode(cmd *cobra.Command, target []string, change func(*v1.Node) (outcome string, err error)) (name string, err error) {
	if name, err = nodeName(target); err != nil {
		return "", err
	}
	agent, err := connect(cmd)
	if err != nil {
		return "", err
	}
	var outcome string
	name, err = agent.EditNode(cmd.Context(), name, func(node *v1.Node) (err error) {
		outcome, err = change(node)
		return err
	})
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "node/%s %s\n", name, outcome)
	}
	return name, err
}
