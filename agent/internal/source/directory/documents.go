package directory

import (
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// Document is an object as its file has it, with no defaults, for a client to send to the API.
type Document struct {
	File   string
	Line   int
	Object *unstructured.Unstructured
}

// Documents is what some files hold.
type Documents struct {
	Objects          []Document
	Errors, Warnings []Problem
}

// ReadDocuments reads files, the manifests in folders, and stdin for "-". It reads each text as a Directory does, and
// leaves admission to the API.
func ReadDocuments(paths []string, stdin io.Reader, recursive bool) (all Documents) {
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" {
			all.add("STDIN", stdin)
		} else if err == nil && info.IsDir() {
			all.addFolder(path, recursive)
		} else {
			all.addFile(path)
		}
	}
	return all
}

func (all *Documents) fail(name string, err error) {
	all.Errors = append(all.Errors, unreadable(name, cause(err)).Errors...)
}

func (all *Documents) addFolder(folder string, recursive bool) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		all.fail(folder, err)
	}
	for _, entry := range entries {
		switch path := filepath.Join(folder, entry.Name()); {
		case isHidden(path):
		case entry.Type() != fs.ModeDir && isManifest(path):
			all.addFile(path)
		case entry.IsDir() && recursive:
			all.addFolder(path, recursive)
		case entry.IsDir():
			all.Warnings = append(all.Warnings, Problem{File: path, Cause: "is a folder, and is skipped without --recursive"})
		}
	}
}

func (all *Documents) addFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		all.fail(path, err)
		return
	}
	defer file.Close()
	all.add(path, file)
}

func (all *Documents) add(name string, text io.Reader) {
	data, err := readLimited(text)
	if err != nil {
		all.fail(name, err)
		return
	}
	r := newReader(name, Options{})
	r.take = func(d *decoder, node *yaml.Node, header metav1.TypeMeta) {
		if object := d.untypedObject(node, header); object != nil {
			all.Objects = append(all.Objects, Document{name, node.Line, object})
		}
	}
	file := r.text(data)
	all.Errors, all.Warnings = append(all.Errors, file.Errors...), append(all.Warnings, file.Warnings...)
}

// untypedObject returns nil after an error. It also decodes a kind that it knows, for errors that name their lines.
func (d *decoder) untypedObject(node *yaml.Node, header metav1.TypeMeta) *unstructured.Unstructured {
	if header.APIVersion == "" || header.Kind == "" {
		var v kinds.Validator
		v.Classify(header.APIVersion, header.Kind)
		d.add(v.Errors, nil)
	} else if kind := kinds.Named(header.Kind); kind != nil && kind.GroupVersionKind == header.GroupVersionKind() {
		d.decode(node, reflect.ValueOf(kind.New()).Elem(), nil)
	}
	object := &unstructured.Unstructured{Object: d.untypedMapping(node, nil)}
	if object.SetGroupVersionKind(header.GroupVersionKind()); object.GetName() == "" && len(d.errors) == 0 {
		d.fail(field.NewPath("metadata", "name"), "required; generateName works only in the manifest directory, and with kubectl create")
	}
	if len(d.errors) > 0 {
		return nil
	}
	return object
}

func (d *decoder) untypedMapping(node *yaml.Node, path *field.Path) map[string]any {
	fields := map[string]any{}
	for _, e := range d.entries(node, path) {
		fields[e.key] = d.untyped(e.value, path.Child(d.printable(e)))
	}
	return fields
}

func (d *decoder) untyped(node *yaml.Node, path *field.Path) any {
	node = resolveAlias(node)
	switch got, value := interpret(node); got {
	case mapping:
		return d.untypedMapping(node, path)
	case list:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			items[i] = d.untyped(item, path.Index(i))
		}
		return items
	case boolean:
		return value == "true"
	case number:
		if !json.Valid([]byte(value)) {
			d.fail(path, "must be a finite number")
		}
		return json.Number(value)
	case text:
		return value
	default:
		return nil
	}
}
