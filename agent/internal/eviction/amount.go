package eviction

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// An amount is a quantity, or a share of a capacity.
type amount struct {
	quantity int64
	percent  float64
	ceiling  int64 // on the share, unless 0
}

func (a amount) of(capacity int64) int64 {
	share := int64(a.percent * float64(capacity) / 100)
	if a.ceiling > 0 {
		share = min(share, a.ceiling)
	}
	return a.quantity + share
}

// maxQuantity keeps sums of amounts from overflowing.
const maxQuantity = 1 << 60

// maxAmountLength, and a short exponent, keep the library from taking hours to write a number out.
const maxAmountLength = 63

// parseAmount takes "500Mi", "10%" or "10% up to 2Gi".
func parseAmount(text string) (a amount, err error) {
	share, ceiling, capped := strings.Cut(text, " up to ")
	number, isShare := strings.CutSuffix(share, "%")
	if !isShare {
		a.quantity, err = parseQuantity(text)
		return a, err
	}
	a.percent, err = strconv.ParseFloat(number, 64)
	if inRange := a.percent >= 0 && a.percent <= 100; err != nil || !inRange {
		return amount{}, fmt.Errorf("%q is not a share from 0%% to 100%%", share)
	}
	if capped {
		if a.ceiling, err = parseQuantity(ceiling); err != nil || a.ceiling == 0 || a.percent == 0 {
			return amount{}, fmt.Errorf("%q is not a positive share up to a positive quantity, such as 10%% up to 2Gi", text)
		}
	}
	return a, nil
}

func parseQuantity(text string) (int64, error) {
	if _, exponent, _ := strings.Cut(strings.ToLower(text), "e"); len(text) > maxAmountLength || len(exponent) > len("-99") {
		return 0, fmt.Errorf("%.*q has too many digits for a quantity", maxAmountLength, text)
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() < 0 || quantity.CmpInt64(maxQuantity) > 0 {
		return 0, fmt.Errorf("%q is neither a quantity such as 500Mi nor a share such as 10%% or 10%% up to 2Gi", text)
	}
	return quantity.Value(), nil
}
