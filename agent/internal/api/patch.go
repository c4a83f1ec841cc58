package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

const maxPatchOperations = 10000 // the API server's limit

// patchers make the object that a patch asks for out of the current one, which only an apply can do without.
var patchers = map[types.PatchType]func(*edit, store.Object) (store.Object, error){
	types.JSONPatchType:           patchText((*edit).jsonPatch),
	types.MergePatchType:          patchText((*edit).mergePatch),
	types.StrategicMergePatchType: patchText((*edit).strategicPatch),
	types.ApplyYAMLPatchType:      (*edit).apply,
}

// patchText adapts a patch of an object's JSON.
func patchText(patch func(*edit, []byte) ([]byte, error)) func(*edit, store.Object) (store.Object, error) {
	return func(e *edit, current store.Object) (store.Object, error) {
		if err := checkCost(e.body, current); err != nil {
			return nil, e.malformed(err)
		}
		var parsed any
		duplicates, err := strictjson.UnmarshalStrict(e.body, &parsed)
		if err != nil {
			return nil, e.malformed(err)
		}
		before, err := json.Marshal(current)
		if err != nil {
			return nil, err
		}
		after, err := patch(e, before)
		if err != nil {
			return nil, err
		}
		wanted, unknown, err := e.decode(runtime.ContentTypeJSON, after)
		if err := cmp.Or(err, e.validateFields(append(duplicates, unknown...))); err != nil {
			return nil, apierrors.NewInvalid(e.kind.GroupKind(), e.name, field.ErrorList{field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error())})
		}
		return wanted, nil
	}
}

func (e *edit) malformed(err error) error { return badRequest("invalid patch: %v", e.redact(err)) }

func (e *edit) jsonPatch(document []byte) ([]byte, error) {
	patch, err := jsonpatch.DecodePatch(e.body)
	if err != nil {
		return nil, e.malformed(err)
	}
	if len(patch) > maxPatchOperations {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a JSON patch may have %d operations, and this has %d", maxPatchOperations, len(patch)))
	}
	for _, operation := range patch {
		replaceMissingToo(operation)
	}
	options := jsonpatch.NewApplyOptions()
	options.AccumulatedCopySizeLimit = maxBodyBytes // each "copy" can double the document
	patched, err := patch.ApplyWithOptions(document, options)
	if err != nil {
		return nil, failure(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "the patch does not apply: "+e.redact(err).Error())
	}
	return patched, nil
}

// replaceMissingToo lets "replace" set a field that the object leaves out, such as a false one, as the API server does.
func replaceMissingToo(operation jsonpatch.Operation) {
	path, _ := operation.Path() // applying it reports one that has none
	if last := path[strings.LastIndex(path, "/")+1:]; operation.Kind() == "replace" && strings.Trim(last, "-0123456789") != "" {
		operation["op"] = new(json.RawMessage(`"add"`))
	}
}

func (e *edit) mergePatch(document []byte) ([]byte, error) {
	var isObject map[string]json.RawMessage
	if err := json.Unmarshal(e.body, &isObject); err != nil {
		return nil, e.malformed(errors.New("a merge patch must be a JSON object"))
	}
	patched, err := jsonpatch.MergePatch(document, e.body)
	if err != nil {
		return nil, e.malformed(err)
	}
	return patched, nil
}

func (e *edit) strategicPatch(document []byte) (patched []byte, err error) {
	defer func() { // the library compares merge keys without asking whether they are scalars
		if cause := recover(); cause != nil {
			err = e.malformed(fmt.Errorf("%v", cause))
		}
	}()
	// As maps, since the library's own decoding would round a large integer.
	var original, patch map[string]any
	if err := errors.Join(utiljson.Unmarshal(document, &original), utiljson.Unmarshal(e.body, &patch)); err != nil {
		return nil, e.malformed(err)
	}
	merged, err := strategicpatch.StrategicMergeMapPatch(original, patch, e.empty())
	if err != nil {
		return nil, e.malformed(err)
	}
	return json.Marshal(merged)
}

// apply is server-side apply.
func (e *edit) apply(current store.Object) (store.Object, error) {
	if err := checkText(e.body, e.empty()); err != nil {
		return nil, e.malformed(err)
	}
	applied := &unstructured.Unstructured{}
	text, err := yaml.YAMLToJSON(e.body)
	if err == nil {
		err = utiljson.Unmarshal(text, &applied.Object)
	}
	if err != nil {
		return nil, e.malformed(err)
	}
	if _, duplicates := yaml.YAMLToJSONStrict(e.body); duplicates != nil {
		if err := e.validateFields([]error{duplicates}); err != nil {
			return nil, badRequest("invalid patch: %v", err)
		}
	}
	if got := applied.GroupVersionKind(); got != e.kind {
		return nil, badRequest("invalid object type: an applied object must say that it is a %s of %s, not %q of %q", e.kind.Kind, e.kind.GroupVersion(), got.Kind, got.GroupVersion())
	}
	if current == nil {
		current = e.empty()
		current.GetObjectKind().SetGroupVersionKind(e.kind)
	}
	fields, err := request.FieldManager(e.kind, current, e.subresource)
	if err != nil {
		return nil, err
	}
	wanted, err := fields.Apply(current, applied, e.options.FieldManager, e.options.Force != nil && *e.options.Force)
	if _, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return nil, err
	} else if err != nil {
		return nil, e.malformed(err)
	}
	return wanted.(store.Object), nil
}
