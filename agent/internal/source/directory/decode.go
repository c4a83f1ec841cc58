package directory

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/bounds"
	"github.com/minilet/minilet/agent/internal/jsonfield"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/suggest"
)

// decoder fills an API type from YAML nodes, and accepts what the API server's strict decoding does. Unlike a detour
// through JSON, it goes on after a problem, knows the line of every field, and keeps strings out of its messages.
type decoder struct {
	findings
	lines  map[string]int // by field path
	secret bool           // even a key may be a value that lost its place
}

// entry is a key of a mapping, and its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func (d *decoder) decode(node *yaml.Node, into reflect.Value, path *field.Path) {
	node = resolveAlias(node)
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		d.fail(path, "unknown YAML tag; quote a value that begins with !")
		return
	}
	got, value := interpret(node)
	if got == null {
		if into.Type() == reflect.TypeFor[resource.Quantity]() {
			d.warn(path, "has no value, which counts as 0")
		}
		return
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch target := into.Addr().Interface().(type) {
	case *metav1.FieldsV1: // the server's bookkeeping, in an exported object
	case *resource.Quantity:
		d.decodeQuantity(got, value, target, path)
	case json.Unmarshaler:
		d.decodeCustom(got, value, target, path)
	case *[]byte:
		var err error
		if *target, err = base64.StdEncoding.DecodeString(value); d.expect(text, got, path) && err != nil {
			d.fail(path, "not valid base64; plain text belongs under a Secret's stringData or a ConfigMap's data")
		}
	default:
		d.decodePlain(node, got, value, into, path)
	}
}

func (d *decoder) decodePlain(node *yaml.Node, got shape, value string, into reflect.Value, path *field.Path) {
	switch kind := into.Kind(); {
	case kind == reflect.Struct && d.expect(mapping, got, path):
		d.decodeStruct(node, into, path)
	case kind == reflect.Map && d.expect(mapping, got, path):
		d.decodeMap(node, into, path)
	case kind == reflect.Slice && d.expect(list, got, path):
		d.decodeList(node, into, path)
	case kind == reflect.String && d.expect(text, got, path):
		into.SetString(value)
	case kind == reflect.Bool && d.expect(boolean, got, path):
		into.SetBool(value == "true")
	case into.CanInt() && d.expect(number, got, path):
		n, err := strconv.ParseInt(value, 10, into.Type().Bits())
		if err != nil {
			d.fail(path, "must be a whole number that fits in %d bits", into.Type().Bits())
			return
		}
		into.SetInt(n)
	}
}

func (d *decoder) expect(want, got shape, path *field.Path) bool {
	if want == got {
		return true
	}
	var fix string
	switch {
	case want == text && (got == number || got == boolean):
		fix = "; put it in quotes"
	case got == text && (want == number || want == boolean):
		fix = "; write it without quotes"
	case want == list:
		fix = `; begin each item with "- "`
	case want == mapping && got == list:
		fix = `; remove the "- "`
	}
	d.fail(path, "must be %s, not %s%s", want, got, fix)
	return false
}

func (d *decoder) decodeStruct(node *yaml.Node, into reflect.Value, path *field.Path) {
	fields := jsonfield.Indexes(into.Type())
	for _, e := range d.entries(node, path) {
		child := path.Child(d.printable(e))
		d.lines[child.String()] = e.line
		if index, known := fields[e.key]; known {
			d.decode(e.value, into.FieldByIndex(index), child)
		} else if !d.full() { // a suggestion is slow to find
			d.fail(child, "unknown field%s", suggest.Field(e.key, into.Type()))
		}
	}
}

func (d *decoder) decodeList(node *yaml.Node, into reflect.Value, path *field.Path) {
	if len(node.Content) > bounds.MaxItems {
		d.fail(path, "has %d items, and the limit is %d", len(node.Content), bounds.MaxItems)
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		d.lines[path.Index(i).String()] = item.Line
		d.decode(item, into.Index(i), path.Index(i))
	}
}

func (d *decoder) decodeMap(node *yaml.Node, into reflect.Value, path *field.Path) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, e := range d.entries(node, path) {
		child := path.Key(d.printable(e))
		d.lines[child.String()] = e.line
		if top := path.String(); d.secret && len(validation.IsConfigMapKey(e.key)) > 0 && (top == "data" || top == "stringData") {
			d.failAt(e.line, path, `a key may hold only letters, digits, "-", "_" and ".", and needs ": " after it`)
		}
		value := reflect.New(into.Type().Elem()).Elem()
		d.decode(e.value, value, child)
		into.SetMapIndex(reflect.ValueOf(e.key).Convert(into.Type().Key()), value)
	}
}

// printable returns a key, unless it is in a Secret and could be part of a value.
func (d *decoder) printable(e entry) string {
	if got, _ := interpret(e.value); d.secret && (got == null || len(validation.IsConfigMapKey(e.key)) > 0) {
		return fmt.Sprintf("(key on line %d)", e.line)
	}
	return e.key
}

// entries lists a mapping. Its own keys come first, and win over those that it merges in with "<<".
func (d *decoder) entries(node *yaml.Node, path *field.Path) []entry {
	var own, merged []entry
	seen := map[string]entry{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := resolveAlias(pair[0]), resolveAlias(pair[1])
		if key.Tag == "!!merge" {
			merged = append(merged, d.merge(value, path)...)
			continue
		}
		got, name := interpret(key)
		e := entry{name, pair[0].Line, value}
		switch first, repeated := seen[name]; {
		case got == mapping || got == list || got == null:
			d.failAt(e.line, path, "a key must be a string, not %s; is this a template that was not filled in?", got)
		case repeated && sameValue(first.value, value):
			d.warnAt(e.line, path.Child(d.printable(e)), "repeats line %d", first.line)
		case repeated:
			d.failAt(e.line, path.Child(d.printable(e)), `given twice, first on line %d; is a "- " or "---" missing?`, first.line)
		default:
			if name != key.Value {
				d.warnAt(e.line, path, "this key is read as %s, as kubectl reads it; put it in quotes to keep its spelling", got)
			}
			seen[name] = e
			own = append(own, e)
		}
	}
	for _, e := range merged {
		if _, overridden := seen[e.key]; !overridden {
			seen[e.key] = e
			own = append(own, e)
		}
	}
	return own
}

func (d *decoder) merge(node *yaml.Node, path *field.Path) []entry {
	sources := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		sources = node.Content
	}
	var merged []entry
	for _, source := range sources {
		if source = resolveAlias(source); source.Kind == yaml.MappingNode {
			merged = append(merged, d.entries(source, path)...)
		} else {
			d.failAt(source.Line, path, "<< must merge a mapping, or a list of them")
		}
	}
	return merged
}

func (d *decoder) decodeQuantity(got shape, value string, into *resource.Quantity, path *field.Path) {
	if got != number && !d.expect(text, got, path) {
		return
	}
	if kinds.IsHugeQuantity(value) {
		d.fail(path, "a quantity may have at most 63 characters, and an exponent of two digits")
		return
	}
	var err error
	if *into, err = resource.ParseQuantity(strings.TrimSpace(value)); err != nil {
		d.fail(path, "%q is not a quantity%s", value, suggest.Quantity(value))
	}
}

// decodeCustom fills the scalar types that read their own JSON: ports and times.
func (d *decoder) decodeCustom(got shape, value string, into json.Unmarshaler, path *field.Path) {
	literal := []byte(value)
	if got == text {
		literal, _ = json.Marshal(value) // a string cannot fail
	}
	if got != list && got != mapping && into.UnmarshalJSON(literal) == nil {
		return
	}
	if _, isTime := into.(*metav1.Time); isTime {
		d.fail(path, "must be a time such as 2006-01-02T15:04:05Z")
	} else {
		d.fail(path, "must be a whole number or a name")
	}
}

// line returns the line of a field or, if the file does not give that field, of the nearest one around it.
func (d *decoder) line(path string) int {
	for {
		if line, ok := d.lines[path]; ok || path == "" {
			return line
		}
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
}

func sortedKeys[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
