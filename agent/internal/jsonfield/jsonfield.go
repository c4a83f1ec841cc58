// Package jsonfield finds the fields of an API type by the names that manifests use.
package jsonfield

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
)

var fieldsByType sync.Map

// Indexes returns the index of each field of a struct by its JSON name, with embedded structs flattened.
func Indexes(t reflect.Type) map[string][]int {
	if fields, ok := fieldsByType.Load(t); ok {
		return fields.(map[string][]int)
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous && f.Type.Kind() == reflect.Struct:
			for inner, index := range Indexes(f.Type) {
				fields[inner] = slices.Concat(f.Index, index)
			}
		case name != "" && name != "-":
			fields[name] = f.Index
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// Names returns the JSON names of a struct's fields, sorted.
func Names(t reflect.Type) []string { return slices.Sorted(maps.Keys(Indexes(t))) }

// ElementType looks through pointers and slices.
func ElementType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}
