package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent"
	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

type document = agent.Document

// manifestFiles is the flags that name manifests.
type manifestFiles struct {
	paths     []string
	recursive bool
}

func (f *manifestFiles) addFileFlags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVarP(&f.paths, "filename", "f", nil, "manifest file, folder of them, or - for standard input")
	cmd.Flags().BoolVarP(&f.recursive, "recursive", "R", false, "also read the folders within a folder")
}

// read returns no object unless every file can be read, so that a slip in one leaves nothing half done.
func (f *manifestFiles) read(cmd *cobra.Command) ([]document, error) {
	found := agent.ReadDocuments(f.paths, cmd.InOrStdin(), f.recursive)
	for _, warning := range found.Warnings {
		cmd.PrintErrf("Warning: %s\n", warning)
	}
	var failures []error
	for _, problem := range found.Errors {
		failures = append(failures, errors.New(problem.String()))
	}
	if failures == nil && found.Objects == nil {
		return nil, fmt.Errorf("no objects passed to %s", cmd.Name())
	}
	return found.Objects, errors.Join(failures...)
}

// locate returns the query for a document's object. chosen is the --namespace flag, or "" if that was not given.
func locate(ctx context.Context, server *client.Client, document document, chosen string) (client.Query, error) {
	resource, err := server.ResourceOf(ctx, document.Object.GroupVersionKind())
	q, own := client.Query{Resource: resource, Name: document.Object.GetName()}, document.Object.GetNamespace()
	switch {
	case err != nil, !resource.Namespaced:
	case chosen != "" && own != "" && own != chosen:
		err = fmt.Errorf("the object's namespace %q does not match --namespace=%s", own, chosen)
	default:
		q.Namespace = cmp.Or(own, chosen, metav1.NamespaceDefault)
	}
	return q, err
}

// chosenNamespace is "" unless the flag was given.
func (s *selection) chosenNamespace(cmd *cobra.Command) string {
	if !cmd.Flags().Changed("namespace") {
		return ""
	}
	return s.namespace
}

// eachDocument goes on after an error, unless the agent is out of reach.
func eachDocument(documents []document, do func(document) error) error {
	var failures []error
	for _, d := range documents {
		if err := do(d); errors.As(err, new(*client.UnreachableError)) {
			return errors.Join(append(failures, err)...)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("%s:%d: %w", d.File, d.Line, err))
		}
	}
	return errors.Join(failures...)
}

// namespacesFirst compares two kinds.
func namespacesFirst(a, b string) int {
	rank := map[string]int{client.Namespaces.Kind: -1}
	return rank[a] - rank[b]
}
