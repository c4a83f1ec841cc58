package node

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func add(total, amounts v1.ResourceList) {
	for name, amount := range amounts {
		total[name] = sum(total[name], amount)
	}
}

func deduct(total, amounts v1.ResourceList) {
	for name, amount := range amounts {
		total[name] = difference(total[name], amount)
	}
}

// remainder is a new list, with nothing below zero.
func remainder(from, amounts v1.ResourceList) v1.ResourceList {
	rest := v1.ResourceList{}
	for name, had := range from {
		left := difference(had, amounts[name])
		if left.Sign() < 0 {
			left.Set(0)
		}
		rest[name] = left
	}
	return rest
}

// excess is how far wanted would take used beyond limit. Wanting nothing exceeds nothing.
func excess(wanted, used, limit resource.Quantity) (resource.Quantity, bool) {
	over := difference(sum(used, wanted), limit)
	return over, wanted.Sign() > 0 && over.Sign() > 0
}

// A large Quantity keeps its digits behind a pointer, so arithmetic needs a copy.
func sum(a, b resource.Quantity) resource.Quantity {
	a = a.DeepCopy()
	a.Add(b)
	return a
}

func difference(a, b resource.Quantity) resource.Quantity {
	a = a.DeepCopy()
	a.Sub(b)
	return a
}

func namesOf(list v1.ResourceList) []v1.ResourceName { return slices.Sorted(maps.Keys(list)) }

func bytes(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.BinarySI) }
func count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }
