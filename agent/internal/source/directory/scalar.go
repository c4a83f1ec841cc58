package directory

import (
	"math"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// shape is the JSON type of a node, in the words that messages use.
type shape string

const (
	null    shape = "nothing"
	boolean shape = "a boolean"
	number  shape = "a number"
	text    shape = "a string"
	list    shape = "a list"
	mapping shape = "a mapping"
)

// kubectl reads YAML 1.1, in which these words are booleans.
var booleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"true": true, "True": true, "TRUE": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
	"false": false, "False": false, "FALSE": false,
}

// interpret returns what kubectl would take a node for, and a scalar's value as JSON spells it, less the quotes.
func interpret(node *yaml.Node) (shape, string) {
	switch node.Kind {
	case yaml.MappingNode:
		return mapping, ""
	case yaml.SequenceNode:
		return list, ""
	default:
	}
	tag := node.ShortTag()
	if value, ok := booleans[node.Value]; ok && (node.Style == 0 || tag == "!!bool") {
		return boolean, strconv.FormatBool(value)
	}
	var (
		integer int64
		float   float64
		binary  string
	)
	switch {
	case tag == "!!null":
		return null, ""
	case tag == "!!int" && node.Decode(&integer) == nil:
		return number, strconv.FormatInt(integer, 10)
	case (tag == "!!int" || tag == "!!float") && node.Decode(&float) == nil:
		if math.Abs(float) < 1e21 {
			return number, strconv.FormatFloat(float, 'f', -1, 64)
		}
		return number, node.Value
	case tag == "!!binary" && node.Decode(&binary) == nil:
		return text, binary
	}
	return text, node.Value
}

func sameValue(a, b *yaml.Node) bool {
	a, b = resolveAlias(a), resolveAlias(b)
	shapeA, valueA := interpret(a)
	shapeB, valueB := interpret(b)
	return shapeA == shapeB && valueA == valueB && slices.EqualFunc(a.Content, b.Content, sameValue)
}
