package bounds

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/minilet/minilet/agent/internal/jsonfield"
	"github.com/minilet/minilet/agent/internal/kinds"
)

var (
	quantityType = reflect.TypeFor[resource.Quantity]()
	// unknownType stands for a value that the decoder will drop or refuse.
	unknownType = reflect.TypeFor[struct{}]()

	errHugeQuantity = &Error{Cause: "a quantity may have at most 63 characters, and an exponent of two digits"}
	errLongList     = &Error{Cause: fmt.Sprintf("a list may have at most %d items", MaxItems), Size: true}
)

// walk follows an encoded object along the Go type that it is to become.
type walk struct {
	Limits
	values int
}

func (w *walk) count(depth int) error {
	if w.values++; w.values > w.Values {
		return w.tooMuch(0)
	}
	if depth > MaxDepth {
		return tooDeep(0)
	}
	return nil
}

// CheckJSON checks an object of a Go type, or a patch for one. An error other than an *Error means that it is not JSON.
func (l Limits) CheckJSON(text []byte, of reflect.Type) error {
	if len(text) > l.Bytes {
		return l.tooMuch(0)
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	return (&walk{Limits: l}).json(tokens, of, 0)
}

// json reads tokens and not maps, since a decoder also parses the first of two values with one key.
func (w *walk) json(tokens *json.Decoder, of reflect.Type, depth int) error {
	token, err := tokens.Token()
	if err = errors.Join(err, w.count(depth)); err != nil {
		return err
	}
	for of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if token != json.Delim('{') && token != json.Delim('[') {
		if of == quantityType && kinds.IsHugeQuantity(fmt.Sprint(token)) {
			return errHugeQuantity
		}
		return nil
	}
	for items := 1; tokens.More(); items++ {
		child := unknownType
		if token == json.Delim('{') {
			key, err := tokens.Token()
			if err != nil {
				return err
			}
			child = jsonChild(of, fmt.Sprint(key))
		} else if of.Kind() == reflect.Slice {
			if child = of.Elem(); items > MaxItems {
				return errLongList
			}
		}
		if err := w.json(tokens, child, depth+1); err != nil {
			return err
		}
	}
	_, err = tokens.Token()
	return err
}

func jsonChild(of reflect.Type, key string) reflect.Type {
	if of.Kind() == reflect.Map {
		return of.Elem()
	}
	if of.Kind() == reflect.Struct {
		if index, known := jsonfield.Indexes(of)[key]; known {
			return of.FieldByIndex(index).Type
		}
	}
	return unknownType
}

// CheckProtobuf checks a message of a Go type. An error other than an *Error means that it is malformed.
func (l Limits) CheckProtobuf(message []byte, of reflect.Type) error {
	return (&walk{Limits: l}).protobuf(message, jsonfield.ElementType(of), 0)
}

// protobuf takes a struct, or one entry of a map.
func (w *walk) protobuf(message []byte, of reflect.Type, depth int) error {
	items := map[protowire.Number]int{}
	for len(message) > 0 {
		number, wireType, length := protowire.ConsumeField(message)
		if err := errors.Join(protowire.ParseError(length), w.count(depth)); err != nil {
			return err
		}
		_, _, tagLength := protowire.ConsumeTag(message)
		value, _ := protowire.ConsumeBytes(message[tagLength:length])
		message = message[length:]
		child := protobufChild(of, number)
		if child.Kind() == reflect.Slice {
			if items[number]++; items[number] > MaxItems {
				return errLongList
			}
		}
		switch child = jsonfield.ElementType(child); {
		case wireType != protowire.BytesType:
		case of == quantityType && kinds.IsHugeQuantity(string(value)):
			return errHugeQuantity
		case child != unknownType && (child.Kind() == reflect.Struct || child.Kind() == reflect.Map):
			if err := w.protobuf(value, child, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func protobufChild(of reflect.Type, number protowire.Number) reflect.Type {
	const mapValue = 2
	if of.Kind() == reflect.Map && number == mapValue {
		return of.Elem()
	}
	if of.Kind() == reflect.Struct {
		prefix := strconv.Itoa(int(number)) + ","
		for field := range of.Fields() {
			if _, rest, _ := strings.Cut(field.Tag.Get("protobuf"), ","); strings.HasPrefix(rest, prefix) {
				return field.Type
			}
		}
	}
	return unknownType
}
