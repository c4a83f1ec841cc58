package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

const goalSyntax = "create, delete, condition=TYPE[=STATUS] or jsonpath='{PATH}'[=VALUE]"

// goal is what `wait` waits for: that objects are gone, or that they exist and pass every test.
type goal struct {
	deletion bool
	tests    []objectTest
}

type objectTest func(*unstructured.Unstructured) bool

func (g goal) metBy(object *unstructured.Unstructured) bool {
	return !slices.ContainsFunc(g.tests, func(passes objectTest) bool { return !passes(object) })
}

func parseGoals(expressions []string) (goal, error) {
	var g goal
	if len(expressions) == 0 {
		return g, errors.New("--for must be specified: " + goalSyntax)
	}
	for _, expression := range expressions {
		switch form, argument, _ := strings.Cut(expression, "="); {
		case strings.EqualFold(expression, "create"):
		case strings.EqualFold(expression, "delete"):
			g.deletion = true
		case strings.EqualFold(form, "condition") && argument != "":
			g.tests = append(g.tests, conditionTest(argument))
		case strings.EqualFold(form, "jsonpath"):
			test, err := fieldTest(argument)
			if err != nil {
				return g, err
			}
			g.tests = append(g.tests, test)
		default:
			return g, fmt.Errorf("unrecognized condition: %q; use %s", expression, goalSyntax)
		}
	}
	if g.deletion && len(expressions) > 1 {
		return g, errors.New("--for=delete cannot hold together with another condition")
	}
	return g, nil
}

// conditionTest reads TYPE[=STATUS].
func conditionTest(argument string) objectTest {
	conditionType, status, given := strings.Cut(argument, "=")
	if !given {
		status = string(metav1.ConditionTrue)
	}
	return func(object *unstructured.Unstructured) bool {
		typed, err := client.As[client.Conditioned](object)
		return err == nil && slices.ContainsFunc(typed.Status.Conditions, func(c metav1.Condition) bool {
			observed := cmp.Or(c.ObservedGeneration, typed.Status.ObservedGeneration)
			outdated := observed != 0 && observed < object.GetGeneration()
			return strings.EqualFold(c.Type, conditionType) && strings.EqualFold(string(c.Status), status) && !outdated
		})
	}
}

// fieldTest reads PATH[=VALUE]. Without a value the field must exist; with one, all that the path finds must equal it.
func fieldTest(argument string) (objectTest, error) {
	// A filter in the path may hold "==", so the value begins at the first "=" outside all brackets.
	expression, want, compared := argument, "", false
	depth := 0
	for i, r := range argument {
		switch {
		case r == '{' || r == '[':
			depth++
		case r == '}' || r == ']':
			depth--
		case r == '=' && depth == 0 && !compared:
			expression, want, compared = argument[:i], strings.Trim(argument[i+1:], `'"`), true
		}
	}
	if compared && want == "" {
		return nil, fmt.Errorf("jsonpath wait has to have a value after the equals sign, like %s=Running", expression)
	}
	path, err := parseFieldPath(strings.Trim(expression, "'"))
	return func(object *unstructured.Unstructured) bool {
		values := path.values(object)
		return len(values) > 0 && (!compared || !slices.ContainsFunc(values, func(value string) bool { return value != want }))
	}, err
}
