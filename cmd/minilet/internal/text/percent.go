package text

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Percent writes a share, rounded down. Any share of nothing is 0%.
func Percent(part, whole *resource.Quantity) string {
	if whole.IsZero() {
		return "0%"
	}
	const slack = 1e-9 // or 290m of one core would come to 28%
	return fmt.Sprintf("%d%%", int64(100*part.AsApproximateFloat64()/whole.AsApproximateFloat64()+slack))
}
