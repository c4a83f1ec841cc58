package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

// connect returns a client of the agent that the flags, the environment or the configuration file name.
func connect(cmd *cobra.Command) (*client.Client, error) {
	config, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	return client.New(config.RunDir)
}

// selection is the flags that, with a command's arguments, say which objects it is about.
type selection struct {
	namespace      string
	allNamespaces  bool
	labels, fields string
}

func (s *selection) addNamespaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", metav1.NamespaceDefault, "namespace to look in")
	completeFlag(cmd, "namespace", completeNamespaces)
}

func (s *selection) addFlags(cmd *cobra.Command) {
	s.addNamespaceFlag(cmd)
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	cmd.Flags().StringVarP(&s.labels, "selector", "l", "", "label selector, such as app=web,tier!=cache")
	cmd.Flags().StringVar(&s.fields, "field-selector", "", "field selector, such as status.phase=Running")
	cmd.ValidArgsFunction = s.completeObjects
}

func (s *selection) query(resource client.Resource, name string) client.Query {
	q := client.Query{Resource: resource, Name: name, Labels: s.labels, Fields: s.fields}
	if resource.Namespaced && !s.allNamespaces {
		q.Namespace = cmp.Or(s.namespace, metav1.NamespaceDefault)
	}
	return q
}

// resolve connects, and reads the arguments: TYPE[,TYPE...] [NAME...], or TYPE/NAME....
func (s *selection) resolve(cmd *cobra.Command, args []string) (*client.Client, []client.Query, error) {
	if len(args) == 0 {
		return nil, nil, fmt.Errorf("you must specify the type of resource, as in '%s pods'; see '%[1]s --help'", cmd.CommandPath())
	}
	references, err := parseReferences(args)
	if err != nil {
		return nil, nil, err
	}
	agent, err := connect(cmd)
	if err != nil {
		return nil, nil, err
	}
	catalog, err := agent.Discover(cmd.Context())
	if err != nil {
		return nil, nil, err
	}
	var queries []client.Query
	for _, ref := range references {
		resources, err := catalog.Find(ref.resource)
		if err != nil {
			return nil, nil, err
		}
		for _, resource := range resources {
			switch {
			case ref.name != "" && s.labels != "":
				return nil, nil, errors.New("name cannot be provided when a selector is specified")
			case ref.name != "" && s.allNamespaces && resource.Namespaced:
				return nil, nil, errors.New("a resource cannot be retrieved by name across all namespaces")
			}
			queries = append(queries, s.query(resource, ref.name))
		}
	}
	return agent, queries, nil
}

// requireChoice keeps a command that acts on objects from taking all of a type by accident.
func (s *selection) requireChoice(queries []client.Query, all bool) error {
	if queries[0].Name == "" && s.labels == "" && s.fields == "" && !all {
		return errors.New("resource(s) were provided, but no name was specified: give a name, --selector or --all")
	}
	return nil
}

// reportNothing says on stderr, as kubectl does, that queries found no object.
func reportNothing(cmd *cobra.Command, queries []client.Query) {
	if i := slices.IndexFunc(queries, func(q client.Query) bool { return q.Namespace != "" }); i >= 0 {
		cmd.PrintErrf("No resources found in %s namespace.\n", queries[i].Namespace)
		return
	}
	cmd.PrintErrln("No resources found")
}

// reference is a type as the user wrote it, and perhaps a name.
type reference struct{ resource, name string }

func parseReferences(args []string) ([]reference, error) {
	// An unset shell variable must not turn "this one" into "all of them".
	if slices.Contains(args, "") {
		return nil, errors.New("resource name may not be empty")
	}
	var references []reference
	if strings.Contains(args[0], "/") {
		for _, arg := range args {
			resource, name, _ := strings.Cut(arg, "/") // a manifest's name may hold more slashes
			if resource == "" || name == "" {
				return nil, fmt.Errorf("arguments in resource/name form must all have a resource and a name, and %q does not", arg)
			}
			references = append(references, reference{resource, name})
		}
		return references, nil
	}
	for resource := range strings.SplitSeq(args[0], ",") {
		if len(args) == 1 {
			references = append(references, reference{resource: resource})
		}
		for _, name := range args[1:] {
			references = append(references, reference{resource, name})
		}
	}
	return references, nil
}
