package directory

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"

	"go.yaml.in/yaml/v3"
)

type digest = [sha256.Size]byte

// generateKey names an object by its prefix, the same way in any file and at any time. Pods that share a prefix are
// told apart by their specs as written, since an edit replaces a pod anyway. Other objects have to keep their names
// through edits, and are told apart by their order in the file, as are pods that are alike.
func (r *reader) generateKey(key Key, prefix string, node *yaml.Node) Key {
	const (
		alphabet     = "bcdfghjklmnpqrstvwxz2456789" // Kubernetes' own: it spells no words
		suffixLength = 5
		maxPrefix    = 63 - suffixLength
	)
	seed := sha256.Sum256([]byte(key.String() + prefix))
	for _, e := range new(decoder).entries(node, nil) {
		if key.Kind == "Pod" && e.key == "spec" {
			seed = sha256.Sum256(append(seed[:], canonical(e.value)...))
		}
	}
	first := seed
	for seed = cmp.Or(r.seeds[first], first); ; seed = sha256.Sum256(seed[:]) {
		key.Name = prefix[:min(len(prefix), maxPrefix)]
		for _, b := range seed[:suffixLength] {
			key.Name += string(alphabet[int(b)%len(alphabet)])
		}
		if _, taken := r.declared[key]; !taken {
			r.seeds[first] = seed
			return key
		}
	}
}

// canonical spells a node without its style, comments and order of keys.
func canonical(node *yaml.Node) string {
	node = resolveAlias(node)
	got, value := interpret(node)
	parts := map[string]string{}
	if got == mapping {
		for _, e := range new(decoder).entries(node, nil) {
			parts[e.key] = canonical(e.value)
		}
	} else {
		for i, item := range node.Content {
			parts[fmt.Sprint(i)] = canonical(item)
		}
	}
	maps.DeleteFunc(parts, func(_, part string) bool { return part == `""map[]` })
	return fmt.Sprintf("%q%v", value, parts)
}
