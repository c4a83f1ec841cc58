package directory

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// headersOf returns the kind, namespace and name (or generateName) of each object in a text that need not be valid.
// It returns nil unless all of them can be told.
func headersOf(content []byte, namespace string) (headers []Key) {
	nodes, problem := parse(content)
	if problem != nil {
		return nil
	}
	for i := 0; i < len(nodes); i++ {
		node, d := resolveAlias(nodes[i]), new(decoder)
		if got, _ := interpret(node); got == null {
			continue
		} else if got != mapping {
			return nil
		}
		if d.entries(node, nil); len(d.errors) > 0 { // a missing "---" hides an object
			return nil
		}
		header := Key{
			Kind:      textAt(node, "kind"),
			Namespace: cmp.Or(textAt(node, "metadata", "namespace"), namespace),
			Name:      cmp.Or(textAt(node, "metadata", "name"), textAt(node, "metadata", "generateName")),
		}
		switch items, found := lookUp(node, "items"); {
		case found && strings.HasSuffix(header.Kind, "List"):
			nodes = append(nodes, resolveAlias(items.value).Content...)
		case header.Kind == "" || header.Name == "":
			return nil
		default:
			headers = append(headers, header)
		}
	}
	return headers
}

func textAt(node *yaml.Node, keys ...string) string {
	if found, ok := lookUp(node, keys...); ok {
		return resolveAlias(found.value).Value
	}
	return ""
}
