package directory

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/minilet/minilet/agent/internal/bounds"
)

const maxFileBytes = 16 << 20

var fileLimits = bounds.Limits{Values: 250_000, Bytes: 2 * maxFileBytes}

func limitProblem(passed *bounds.Error) *Problem {
	if passed.Size {
		return &Problem{Line: passed.Line, Cause: passed.Cause + "; split the file"}
	}
	return &Problem{Line: passed.Line, Cause: passed.Cause}
}

// parse returns the root node of each document in a file.
func parse(data []byte) ([]*yaml.Node, *Problem) {
	text, err := decodeText(data)
	if err != nil {
		return nil, &Problem{Cause: "cannot decode the text; save it as UTF-8"}
	}
	if passed := fileLimits.CheckText(text); passed != nil {
		return nil, limitProblem(passed)
	}
	line := 0
	for content := range bytes.Lines(text) {
		if line++; !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return nil, &Problem{Line: line, Cause: "not UTF-8 text; save the file as UTF-8"}
		}
	}
	// JSON is nearly a subset of YAML, but for surrogate pairs and for objects that follow each other.
	documents, isJSON := parseJSON(text)
	if !isJSON {
		var problem *Problem
		if documents, problem = parseYAML(text); problem != nil {
			return nil, problem
		}
	}
	if passed := fileLimits.CheckNodes(documents...); passed != nil {
		return nil, limitProblem(passed)
	}
	return documents, nil
}

func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

func parseYAML(text []byte) ([]*yaml.Node, *Problem) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, syntaxProblem(err, text)
		}
		documents = append(documents, document.Content...)
	}
}

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

func syntaxProblem(err error, text []byte) *Problem {
	// The parser would quote the anchor, which may be a password that begins with a star.
	if match := unknownAnchor.FindStringSubmatch(err.Error()); match != nil {
		before, _, _ := bytes.Cut(text, []byte("*"+match[1]))
		return &Problem{Line: lineAfter(before), Cause: "alias of an unknown anchor; quote a value that begins with *"}
	}
	match := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	problem := &Problem{Line: max(line, 1), Cause: "invalid YAML or JSON: " + match[2]}
	switch slip := pasteArtifact(text); {
	case slip != "":
		problem.Cause += "; " + slip
	case strings.Contains(match[2], "cannot start any token"):
		problem.Cause += "; indent with spaces, not tabs, and quote a value that begins with @, % or `"
	case strings.Contains(match[2], "did not find expected"), strings.Contains(match[2], "not allowed in this context"):
		problem.Cause += "; check the indentation, quotes and brackets from this line on"
	}
	return problem
}

// pasteArtifact names the first thing that a copy from a web page tends to bring in, and that the parser's words do not show.
// It may also stand harmlessly in a block of text, so it is only a hint.
func pasteArtifact(text []byte) string {
	isJSON, line := beginsAsJSON(text), 0
	for content := range bytes.Lines(text) {
		line++
		switch content = bytes.TrimLeft(content, " \t"); {
		case line == 1 && bytes.HasPrefix(content, []byte("```")):
			return "line 1 is a Markdown fence"
		case bytes.HasPrefix(content, []byte("\u00a0")), bytes.Contains(content, []byte(":\u00a0")):
			return fmt.Sprintf("line %d has a no-break space", line)
		case (isJSON || line == 1) && bytes.HasPrefix(content, []byte("//")):
			return fmt.Sprintf("line %d is a comment, which JSON does not have", line)
		}
	}
	return ""
}

func beginsAsJSON(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) }

func lineAfter(text []byte) int { return 1 + bytes.Count(text, []byte("\n")) }

// parseJSON reads a stream of JSON objects as YAML nodes. It leaves anything else, errors too, to the YAML parser.
func parseJSON(text []byte) (documents []*yaml.Node, ok bool) {
	if !beginsAsJSON(text) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	for line, offset := 1, int64(0); len(open) <= bounds.MaxDepth; {
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content, errors.Is(err, io.EOF) && len(open) == 1
		}
		line += bytes.Count(text[offset:decoder.InputOffset()], []byte("\n"))
		offset = decoder.InputOffset()

		parent, node := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Line: line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Value = "null"
		default:
			node.Value = fmt.Sprint(token)
			if _, isString := token.(string); isString {
				node.Style = yaml.DoubleQuotedStyle
			}
		}
		parent.Content = append(parent.Content, node)
	}
	return nil, false
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
