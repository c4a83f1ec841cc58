// Package bounds refuses a manifest or a request that would cost too much to decode, before it is decoded. A few bytes of
// text can stand for a struct of hundreds, for an alias of megabytes, or for a number of a billion digits.
package bounds

import (
	"fmt"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxDepth is how deep values may nest.
	MaxDepth = 64
	// MaxItems bounds a list in an object. An item of two characters can take 500 bytes, and some checks compare two lists.
	MaxItems = 10_000
)

// Limits count what aliases expand to.
type Limits struct{ Values, Bytes int }

// Error is a limit that has been passed.
type Error struct {
	Line  int // 0 if the text has none
	Cause string
	// Size is set if the text has too much in it, so that a part of it might pass.
	Size bool
}

func (e *Error) Error() string { return e.Cause }

func tooDeep(line int) *Error {
	return &Error{Line: line, Cause: fmt.Sprintf("nested more than %d levels deep, counting aliases", MaxDepth)}
}

func (l Limits) tooMuch(line int) *Error {
	return &Error{line, fmt.Sprintf("more than %d values or %d MiB, counting what aliases expand to", l.Values, l.Bytes>>20), true}
}

// CheckText bounds the YAML parser's tree, which takes a hundred times the memory of "x,x,x" before its nodes can be
// counted. It counts the punctuation that can begin a key or a value, whether or not that stands in a string.
func (l Limits) CheckText(text []byte) *Error {
	line, marks := 1, 0
	for i, c := range text {
		switch c {
		case '\n':
			line++
		case ',', ':', '?', '[', '{':
			marks++
		case '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf { // YAML has line breaks beyond ASCII
				marks++
			}
		}
		if marks > 2*l.Values {
			return &Error{line, fmt.Sprintf("more than %d commas, colons, dashes and brackets", 2*l.Values), true}
		}
	}
	return nil
}

// CheckNodes measures documents with their aliases written out, so that later walks need no limits of their own.
func (l Limits) CheckNodes(documents ...*yaml.Node) *Error {
	size := expansion{limits: l}
	for _, document := range documents {
		if err := size.add(document, 0, false); err != nil {
			return err
		}
	}
	return nil
}

type expansion struct {
	limits        Limits
	values, bytes int
}

func (e *expansion) add(node *yaml.Node, depth int, isKey bool) *Error {
	target := node
	if node.Kind == yaml.AliasNode {
		target = node.Alias
	}
	if e.bytes += len(target.Value); !isKey {
		e.values++
	}
	switch {
	case depth > MaxDepth:
		return tooDeep(node.Line)
	case e.values > e.limits.Values, e.bytes > e.limits.Bytes:
		return e.limits.tooMuch(node.Line)
	}
	for i, child := range target.Content {
		if err := e.add(child, depth+1, target.Kind == yaml.MappingNode && i%2 == 0); err != nil {
			return err
		}
	}
	return nil
}

// CheckYAML checks a text's first document. An error other than an *Error means that it is not YAML.
func (l Limits) CheckYAML(text []byte) error {
	if passed := l.CheckText(text); passed != nil {
		return passed
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	if passed := l.CheckNodes(document.Content...); passed != nil {
		return passed
	}
	return nil
}
