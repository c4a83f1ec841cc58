package directory

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const helmHookAnnotation = "helm.sh/hook"

// The events of Helm that a manifest's arrival or edit stands for. It has none for a deletion, a rollback or a test.
var helmInstallEvents = []string{"pre-install", "post-install", "pre-upgrade", "post-upgrade"}

// skipsHelmHook warns of a hook that Helm would not run at an install or an upgrade, and says whether this is one.
// It looks at the text, since a hook that is skipped need not be valid.
func (d *decoder) skipsHelmHook(document *yaml.Node) bool {
	hook, found := lookUp(document, "metadata", "annotations", helmHookAnnotation)
	if !found {
		return false
	}
	events := resolveAlias(hook.value).Value
	for event := range strings.SplitSeq(events, ",") {
		if slices.Contains(helmInstallEvents, strings.ToLower(strings.TrimSpace(event))) {
			return false
		}
	}
	d.warnAt(hook.line, field.NewPath("metadata", "annotations").Key(helmHookAnnotation),
		"this object is skipped: it is a Helm hook for %q, and only install and upgrade hooks run", events)
	return true
}

// lookUp follows keys through nested mappings.
func lookUp(node *yaml.Node, keys ...string) (found entry, ok bool) {
	for _, key := range keys {
		node = resolveAlias(node)
		if node.Kind != yaml.MappingNode {
			return entry{}, false
		}
		entries := new(decoder).entries(node, nil)
		i := slices.IndexFunc(entries, func(e entry) bool { return e.key == key })
		if i < 0 {
			return entry{}, false
		}
		found, node = entries[i], entries[i].value
	}
	return found, true
}
