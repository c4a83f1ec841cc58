package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
	"github.com/minilet/minilet/cmd/minilet/internal/text"
)

// completionTimeout keeps a stuck agent from freezing the user's shell.
const completionTimeout = 2 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete)) // fails only for a flag that does not exist
}

// suggest offers those of the agent's words that go on from what was typed. If it cannot be asked, it offers none.
func suggest(cmd *cobra.Command, typed string, words func(context.Context, *client.Client) []string) ([]string, cobra.ShellCompDirective) {
	agent, err := connect(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return slices.DeleteFunc(words(ctx, agent), func(word string) bool {
		return !strings.HasPrefix(word, typed) || word != text.Escape(word)
	}), cobra.ShellCompDirectiveNoFileComp
}

func objectNames(ctx context.Context, agent *client.Client, q client.Query, prefix string) []string {
	table, _ := agent.List(ctx, q)
	var names []string
	for _, row := range table.Rows {
		names = append(names, prefix+row.Object.GetName())
	}
	return names
}

func completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return suggest(cmd, typed, func(ctx context.Context, agent *client.Client) []string {
		return objectNames(ctx, agent, client.Query{Resource: client.Namespaces}, "")
	})
}

// completeObjects completes TYPE NAME... and TYPE/NAME....
func (s *selection) completeObjects(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return suggest(cmd, typed, func(ctx context.Context, agent *client.Client) []string {
		catalog, _ := agent.Discover(ctx)
		resource, _, slashed := strings.Cut(typed, "/")
		prefix := resource + "/"
		switch {
		case len(args) > 0 && !strings.Contains(args[0], "/"):
			resource, prefix = args[0], ""
		case !slashed:
			return catalog.Names()
		}
		found, err := catalog.Find(resource)
		if err != nil {
			return nil
		}
		names := objectNames(ctx, agent, s.query(found[0], ""), prefix)
		return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) })
	})
}

func (c *containerChoice) completePods(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return suggest(cmd, typed, func(ctx context.Context, agent *client.Client) []string {
		return objectNames(ctx, agent, c.query(client.Pods, ""), "")
	})
}

func (c *containerChoice) completeContainers(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return suggest(cmd, typed, func(ctx context.Context, agent *client.Client) []string {
		if len(args) == 0 {
			return nil
		}
		pod, err := c.pod(ctx, agent, args[0])
		if err != nil {
			return nil
		}
		return containerNames(pod)
	})
}
