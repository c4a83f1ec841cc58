package describe

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// describeSecret gives the size of each value, and never the value.
func describeSecret(p page, secret *v1.Secret) {
	p.field("Name", secret.Name)
	p.field("Namespace", secret.Namespace)
	describeLabels(p, secret)
	p.field("Type", string(secret.Type))
	var sizes []string
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		sizes = append(sizes, fmt.Sprintf("%s: %d bytes", key, len(secret.Data[key])))
	}
	p.list("Data", sizes)
}
