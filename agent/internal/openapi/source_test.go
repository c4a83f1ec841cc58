package openapi

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// goPackage is what the generator needs of a package's source. Reflection would not do: how a list merges is said only in
// comments.
type goPackage struct {
	path      string
	types     map[string]*goType
	constants map[string][]string // the string constants of each type
}

type goType struct {
	pkg     *goPackage
	name    string
	expr    ast.Expr
	comment comment
	imports map[string]string // of its file, by their names there
}

// comment is a doc comment's text and its markers, such as +listType=map.
type comment struct {
	text    string
	markers map[string][]string
}

func (c comment) has(marker string) bool { return c.markers[marker] != nil }

func (c comment) value(marker string) string { return strings.Join(c.markers[marker], "") }

func parseComment(group *ast.CommentGroup) comment {
	c := comment{markers: map[string][]string{}}
	var text strings.Builder
	internal := false // Kubernetes keeps what follows "---" from its users
	for line := range strings.Lines(group.Text()) {
		trimmed := strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(trimmed, "+"):
			name, value, _ := strings.Cut(trimmed[1:], "=")
			c.markers[name] = append(c.markers[name], value)
		case internal || strings.HasPrefix(trimmed, "---"):
			internal = true
		case strings.HasPrefix(trimmed, "TODO"):
		case trimmed == "":
			text.WriteString("\n\n")
		case line[0] == ' ' || line[0] == '\t' || line[0] == '-' || line[0] == '*': // a list, or an example
			text.WriteString("\n" + strings.TrimRight(line, "\n"))
		default:
			text.WriteString(" " + trimmed)
		}
	}
	c.text = strings.TrimSpace(strings.ReplaceAll(text.String(), "\n\n ", "\n\n"))
	return c
}

func packageDir(t *testing.T, importPath string) string {
	t.Helper()
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", importPath).Output()
	if err != nil {
		t.Fatalf("finding the source of %s: %v", importPath, err)
	}
	return strings.TrimSpace(string(dir))
}

func loadPackage(t *testing.T, importPath string) *goPackage {
	t.Helper()
	pkg := &goPackage{path: importPath, types: map[string]*goType{}, constants: map[string][]string{}}
	names, err := filepath.Glob(filepath.Join(packageDir(t, importPath), "*.go"))
	must(t, err)
	for _, name := range names {
		if base := filepath.Base(name); strings.HasSuffix(base, "_test.go") || strings.Contains(base, "generated") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
		must(t, err)
		pkg.add(file)
	}
	return pkg
}

func (pkg *goPackage) add(file *ast.File) {
	imports := map[string]string{}
	for _, spec := range file.Imports {
		importPath := unquote(spec.Path)
		if imports[path.Base(importPath)] == "" {
			imports[path.Base(importPath)] = importPath
		}
		if spec.Name != nil {
			imports[spec.Name.Name] = importPath
		}
	}
	for _, declaration := range file.Decls {
		group, ok := declaration.(*ast.GenDecl)
		if !ok {
			continue
		}
		for _, spec := range group.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				pkg.types[spec.Name.Name] = &goType{pkg, spec.Name.Name, spec.Type, typeComment(file, group), imports}
			case *ast.ValueSpec:
				if named, ok := spec.Type.(*ast.Ident); ok && group.Tok == token.CONST && len(spec.Values) == 1 {
					pkg.constants[named.Name] = append(pkg.constants[named.Name], unquote(spec.Values[0]))
				}
			}
		}
	}
}

// typeComment also takes the markers of a comment that stands one empty line above the type's own.
func typeComment(file *ast.File, declaration *ast.GenDecl) comment {
	c := parseComment(declaration.Doc)
	for _, above := range file.Comments {
		if declaration.Doc != nil && above.End()+2 == declaration.Doc.Pos() {
			for name, values := range parseComment(above).markers {
				c.markers[name] = values
			}
		}
	}
	return c
}

// notLiteral stands for a constant whose value is an expression.
const notLiteral = "\x00"

func unquote(expr ast.Expr) string {
	if literal, ok := expr.(*ast.BasicLit); ok {
		if value, err := strconv.Unquote(literal.Value); err == nil {
			return value
		}
	}
	return notLiteral
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
