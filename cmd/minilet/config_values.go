package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// pairsValue is a flag of the form key=value,key=value. Given twice, it adds up.
type pairsValue[M ~map[K]V, K comparable, V any] struct {
	target     *M
	parseKey   func(string) (K, error)
	parseValue func(string) (V, error)
	given      []string
}

func pairs[M ~map[K]V, K comparable, V any](target *M, key func(string) (K, error), value func(string) (V, error)) pflag.Value {
	return &pairsValue[M, K, V]{target: target, parseKey: key, parseValue: value}
}

func (p *pairsValue[M, K, V]) Type() string   { return "pairs" }
func (p *pairsValue[M, K, V]) String() string { return strings.Join(p.given, ",") }

func (p *pairsValue[M, K, V]) Set(text string) error {
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		keyText, valueText, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("%q is not of the form key=value", pair)
		}
		key, keyErr := p.parseKey(strings.TrimSpace(keyText))
		value, valueErr := p.parseValue(strings.TrimSpace(valueText))
		if err := errors.Join(keyErr, valueErr); err != nil {
			return err
		}
		if _, repeated := (*p.target)[key]; repeated {
			return fmt.Errorf("%q is given twice", keyText)
		}
		if *p.target == nil {
			*p.target = M{}
		}
		(*p.target)[key] = value
		p.given = append(p.given, pair)
	}
	return nil
}

func resourceList(target *v1.ResourceList) pflag.Value {
	return pairs(target, func(name string) (v1.ResourceName, error) { return v1.ResourceName(name), nil }, parseQuantity)
}

type quantityValue struct{ target *resource.Quantity }

func (q quantityValue) Type() string   { return "quantity" }
func (q quantityValue) String() string { return q.target.String() }

func (q quantityValue) Set(text string) (err error) {
	*q.target, err = parseQuantity(text)
	return err
}

func verbatim(text string) (string, error) { return text, nil }

// endlessQuantity is what the library would take hours to write out in full.
var endlessQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|.{64}`)

func parseQuantity(text string) (resource.Quantity, error) {
	if endlessQuantity.MatchString(text) {
		return resource.Quantity{}, errors.New("a quantity may have at most 63 characters, and an exponent of two digits")
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Sign() < 0 {
		return quantity, fmt.Errorf("%q is not a quantity such as 250m, 64Mi or 2Gi", text)
	}
	return quantity, nil
}

func parsePageSize(text string) (int64, error) {
	size, err := parseQuantity(strings.TrimPrefix(text, v1.ResourceHugePagesPrefix))
	return size.Value(), err
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return count, nil
}
