package main

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

type applyCommand struct {
	selection
	manifestFiles
	dryRun  dryRunFlag
	options client.ApplyOptions
}

func newApplyCommand() *cobra.Command {
	var apply applyCommand
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Create or update objects from manifests",
		Long:  "Create or update objects from manifests, by server-side apply. Nothing is applied unless every file can be read.",
		Example: `  minilet apply -f web.yaml
  minilet apply -R -f manifests/ --dry-run
  helm template -n shop ./chart | minilet apply -n shop -f -`,
		Args: cobra.NoArgs,
		RunE: apply.run,
	}
	apply.addNamespaceFlag(cmd)
	apply.addFileFlags(cmd)
	apply.dryRun.add(cmd)
	cmd.Flag("namespace").Usage = "namespace of the objects that name none"
	cmd.Flags().BoolVar(&apply.options.Force, "force-conflicts", false, "take over the fields that another manager has set")
	// Under kubectl's name, the two can take turns on the same objects with no conflict.
	cmd.Flags().StringVar(&apply.options.Manager, "field-manager", "kubectl", "who owns the fields that are applied")
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	return cmd
}

func (a *applyCommand) run(cmd *cobra.Command, _ []string) error {
	documents, err := a.read(cmd)
	if err != nil {
		return err
	}
	server, err := connect(cmd)
	if err != nil {
		return err
	}
	a.options.DryRun = bool(a.dryRun)
	// A folder's files come by name, and a namespace has to be there before its objects.
	slices.SortStableFunc(documents, func(a, b document) int { return namespacesFirst(a.Object.GetKind(), b.Object.GetKind()) })
	return eachDocument(documents, func(d document) error { return a.apply(cmd, server, d) })
}

func (a *applyCommand) apply(cmd *cobra.Command, server *client.Client, document document) error {
	q, err := locate(cmd.Context(), server, document, a.chosenNamespace(cmd))
	if err != nil {
		return err
	}
	before, err := server.Object(cmd.Context(), q)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	document.Object.SetNamespace(q.Namespace)
	after, err := server.Apply(cmd.Context(), q, document.Object, a.options)
	if apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict) {
		return fmt.Errorf("%w\nRemove those fields from the manifest, or take them over with --force-conflicts", err)
	} else if err != nil {
		return err
	}
	outcome := "configured"
	if before == nil {
		outcome = "created"
	} else if reflect.DeepEqual(wantedPart(before), wantedPart(after)) {
		outcome = "unchanged"
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s/%s %s%s\n", q.Resource.Type(), after.GetName(), outcome, a.dryRun.suffix())
	return nil
}

// wantedPart drops what may change with no change to the manifest.
func wantedPart(object *unstructured.Unstructured) map[string]any {
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	delete(object.Object, "status")
	return object.Object
}

// dryRunFlag takes kubectl's values. The agent is at hand, so it judges a client's dry run too.
type dryRunFlag bool

func (f *dryRunFlag) add(cmd *cobra.Command) {
	cmd.Flags().VarPF(f, "dry-run", "", "have the agent check the change, and not make it").NoOptDefVal = "true"
}

func (f *dryRunFlag) Set(value string) error {
	if *f = value != "none" && value != "false"; bool(*f) && !slices.Contains([]string{"server", "client", "true"}, value) {
		return errors.New(`must be "server", "client" or "none"`)
	}
	return nil
}

func (f *dryRunFlag) String() string { return fmt.Sprint(bool(*f)) }

func (*dryRunFlag) Type() string { return "bool" }

func (f *dryRunFlag) suffix() string {
	if *f {
		return " (server dry run)"
	}
	return ""
}
