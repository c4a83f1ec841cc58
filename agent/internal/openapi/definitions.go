// Package openapi has the schemas of the API's kinds: as OpenAPI documents for clients, and as the types by which
// server-side apply merges.
//
// Both come from definitions.gz, which is read as a stream, so that no description stays in memory. It is generated from
// the source of the k8s.io modules, and has every kind of the API groups that generate_test.go lists:
//
//	go test ./agent/internal/openapi -run Definitions -update
//
// Its schemas and descriptions are Copyright The Kubernetes Authors, under the Apache License, Version 2.0.
package openapi

import (
	"bufio"
	"bytes"
	"compress/gzip"
	_ "embed" // for definitions.gz
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// definitionsFile has a line for each Go struct: its name, its kind if it is one, the definitions that it refers to, and
// its OpenAPI schema, with tabs between. A definition comes before all that it refers to.
//
//go:embed definitions.gz
var definitionsFile []byte

const maxLineBytes = 256 << 10

func kindColumn(kind schema.GroupVersionKind) string {
	return kind.GroupVersion().String() + "/" + kind.Kind
}

// definition is one line of definitionsFile.
type definition struct {
	name   string
	kind   schema.GroupVersionKind // empty unless it is a kind that was asked for
	schema []byte                  // JSON, valid until the next line is read
}

// eachDefinition visits the definitions of some kinds, and all that they refer to.
func eachDefinition(of []schema.GroupVersionKind, visit func(definition) error) error {
	roots, referred := map[string]schema.GroupVersionKind{}, sets.New[string]()
	for _, kind := range of {
		roots[kindColumn(kind)] = kind
	}
	file, err := gzip.NewReader(bytes.NewReader(definitionsFile))
	if err != nil {
		return fmt.Errorf("reading the API's schemas: %w", err)
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		columns := bytes.SplitN(lines.Bytes(), []byte("\t"), 4)
		name := string(columns[0])
		kind, isRoot := roots[string(columns[1])]
		if !isRoot && !referred.Has(name) {
			continue
		}
		referred.Insert(strings.Fields(string(columns[2]))...)
		if err := visit(definition{name, kind, columns[3]}); err != nil {
			return err
		}
	}
	return lines.Err()
}
