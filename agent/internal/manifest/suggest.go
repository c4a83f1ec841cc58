package manifest

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// suggest returns the end of a message that names the candidate nearest to a misspelt word, if one is near.
func suggest[T ~string](word T, candidates []T) string {
	const longestWord = 100
	if len(word) > longestWord {
		return ""
	}
	var best T
	bound := max(1, (utf8.RuneCountInString(string(word))+2)/3) + 1
	for _, candidate := range candidates {
		if len(candidate) > longestWord {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(string(word)), strings.ToLower(string(candidate)))
		if distance < bound {
			best, bound = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// suggestField guesses whether an unknown key of a struct is indented too little, or misspelt.
func suggestField(key string, t reflect.Type) string {
	fields := jsonFields(t)
	var parents []string
	for _, name := range sortedKeys(fields) {
		if inner := elementType(t.FieldByIndex(fields[name]).Type); inner.Kind() == reflect.Struct && name != "status" {
			if _, ok := jsonFields(inner)[key]; ok {
				parents = append(parents, name)
			}
		}
	}
	if fix := suggest(key, sortedKeys(fields)); fix != "" || len(parents) == 0 {
		return fix
	}
	return "; does it belong under " + strings.Join(parents, " or ") + "?"
}

// elementType looks through pointers and slices.
func elementType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

var nearQuantity = regexp.MustCompile(`(?i)^\s*([0-9.]+)\s*([kmgtpe])(i?)(b?)\s*$`)

func suggestQuantity(value string) string {
	match := nearQuantity.FindStringSubmatch(value)
	if match == nil {
		return "; write a number with an optional suffix, such as 500m, 2 or 256Mi"
	}
	amount, unit, binary := match[1], match[2], match[3]+match[4] != ""
	if binary || unit == "K" {
		unit = strings.ToUpper(unit) + "i"
	} else if unit != "m" && unit != "k" {
		unit = strings.ToUpper(unit)
	}
	return fmt.Sprintf("; did you mean %q?", amount+unit)
}
