package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
	"github.com/minilet/minilet/cmd/minilet/internal/text"
)

const helmReleaseAnnotation = "meta.helm.sh/release-name"

type exportCommand struct {
	selection
	noSecrets bool
}

func newExportCommand() *cobra.Command {
	var export exportCommand
	cmd := &cobra.Command{
		Use:   "export [TYPE[,TYPE...] [NAME...] | TYPE/NAME...]",
		Short: "Print the objects that came through the API as manifests",
		Long: `Print the objects that came from kubectl, Helm or 'minilet apply' as manifests, Secrets included.
In the manifest directory they take those objects over, and nothing restarts.
Append to a file there: a later export leaves out what the file has taken over.`,
		Example: `  (umask 077; minilet export >> /etc/minilet/manifests/exported.yaml)
  minilet export -n shop --no-secrets
  minilet export deploy/web svc/web`,
		RunE:              export.run,
		ValidArgsFunction: export.completeObjects,
	}
	cmd.Flags().StringVarP(&export.namespace, "namespace", "n", "", "only this namespace, and the objects in it")
	cmd.Flags().StringVarP(&export.labels, "selector", "l", "", "label selector, such as app=web,tier!=cache")
	cmd.Flags().BoolVar(&export.noSecrets, "no-secrets", false, "leave the Secrets out")
	completeFlag(cmd, "namespace", completeNamespaces)
	return cmd
}

func (e *exportCommand) run(cmd *cobra.Command, args []string) error {
	objects, err := e.choose(cmd, args)
	if err != nil {
		return err
	}
	secrets, releases := 0, sets.New[string]()
	for _, object := range objects {
		// Straight from the values: sigs.k8s.io/yaml goes by way of JSON, which garbles some control characters.
		manifest, err := yaml.Marshal(object.Object)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "---\n%s", manifest); err != nil {
			return err
		}
		if object.GetKind() == "Secret" {
			secrets++
		}
		releases.Insert(object.GetAnnotations()[helmReleaseAnnotation])
	}
	if secrets > 0 {
		cmd.PrintErrln("Warning: the output holds Secrets: keep it private, or use --no-secrets")
	}
	for _, release := range sets.List(releases.Delete("")) {
		cmd.PrintErrf("Warning: Helm cannot upgrade or uninstall the release %s once a file has its objects\n", text.Escape(release))
	}
	if len(objects) == 0 {
		cmd.PrintErrln("No objects that came through the API were found")
	}
	return nil
}

func (e *exportCommand) choose(cmd *cobra.Command, args []string) ([]*unstructured.Unstructured, error) {
	selector, err := labels.Parse(e.labels)
	if err != nil {
		return nil, err
	}
	var queries []client.Query
	server, err := connect(cmd)
	if len(args) > 0 {
		server, queries, err = e.resolve(cmd, args)
	}
	if err != nil {
		return nil, err
	}
	objects, err := server.Export(cmd.Context())
	if err != nil {
		return nil, err
	}
	for _, q := range queries {
		if q.Name != "" && !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return e.asksFor(q, o) }) {
			return nil, fmt.Errorf("%s/%s does not exist, or did not come through the API", q.Resource.Type(), q.Name)
		}
	}
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		wanted := slices.ContainsFunc(queries, func(q client.Query) bool { return e.asksFor(q, object) })
		if queries == nil {
			wanted = e.namespace == "" || e.namespace == object.GetNamespace() || object.GetKind() == client.Namespaces.Kind && e.namespace == object.GetName()
		}
		return !wanted || !selector.Matches(labels.Set(object.GetLabels())) || e.noSecrets && object.GetKind() == "Secret"
	}), nil
}

// asksFor looks for a name in one namespace, as other commands do, and for a whole type in all unless one was chosen.
func (e *exportCommand) asksFor(q client.Query, object *unstructured.Unstructured) bool {
	if q.Resource.Kind != object.GetKind() {
		return false
	}
	if q.Name == "" {
		return e.namespace == "" || q.Namespace == object.GetNamespace()
	}
	return q.Name == object.GetName() && q.Namespace == object.GetNamespace()
}
