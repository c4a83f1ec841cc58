package api

import (
	"bytes"
	"encoding/json"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/bounds"
)

var (
	bodyLimits     = bounds.Limits{Values: 100_000, Bytes: maxBodyBytes}
	protobufPrefix = []byte("k8s\x00")
)

// checkCost refuses a body, in any format, that would cost too much to decode as an object of this type or a patch for one.
func checkCost(body []byte, as runtime.Object) error {
	envelope, isProtobuf := bytes.CutPrefix(body, protobufPrefix)
	if !isProtobuf {
		return checkText(body, as)
	}
	var unknown runtime.Unknown
	if err := unknown.Unmarshal(envelope); err != nil {
		return err
	}
	return bodyLimits.CheckProtobuf(unknown.Raw, reflect.TypeOf(as))
}

func checkText(body []byte, as runtime.Object) (err error) {
	if !json.Valid(body) {
		if err := bodyLimits.CheckYAML(body); err != nil {
			return err
		}
		if body, err = yaml.YAMLToJSON(body); err != nil {
			return err
		}
	}
	return bodyLimits.CheckJSON(body, reflect.TypeOf(as))
}
