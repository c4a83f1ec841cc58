package api

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

// edit is a POST, PUT or PATCH that has been read: what a client wants an object to become.
type edit struct {
	form
	resource        schema.GroupResource
	namespace, name string // from the path; a POST has no name
	mediaType       string
	body            []byte
	isPatch         bool
	options         metav1.PatchOptions // those of the other two methods are a subset
	// flaws are the unknown and duplicate fields that the last call of result found, and that draw a warning.
	flaws []error
}

func readEdit(r *http.Request, resource schema.GroupResource, f form) (*edit, error) {
	e := &edit{
		form: f, resource: resource, namespace: r.PathValue("namespace"), name: r.PathValue("name"),
		mediaType: mediaTypeOf(r), isPatch: r.Method == http.MethodPatch,
	}
	if err := e.checkMediaType(); err != nil {
		return nil, err
	}
	values := r.URL.Query()
	err := metav1.Convert_url_Values_To_v1_PatchOptions(&values, &e.options, nil)
	if err != nil {
		return nil, badRequest("invalid options: %v", err)
	}
	if errs := metavalidation.ValidatePatchOptions(&e.options, types.PatchType(e.mediaType)); len(errs) > 0 {
		name := map[string]string{http.MethodPost: "CreateOptions", http.MethodPut: "UpdateOptions", http.MethodPatch: "PatchOptions"}[r.Method]
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: name}, "", errs)
	}
	e.options.FieldManager = cmp.Or(e.options.FieldManager, programOf(r), "unknown")
	e.body, err = readBody(r)
	return e, err
}

func (e *edit) checkMediaType() error {
	switch {
	case e.isPatch && patchers[types.PatchType(e.mediaType)] == nil:
		return unsupportedMediaType(fmt.Sprintf("%s, %s, %s, %s", types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType))
	case !e.isPatch && e.mediaType != runtime.ContentTypeJSON && e.mediaType != runtime.ContentTypeYAML && e.mediaType != runtime.ContentTypeProtobuf:
		return unsupportedMediaType(fmt.Sprintf("%s, %s, %s", runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf))
	}
	return nil
}

// programOf names the manager of a request that gives none.
func programOf(r *http.Request) string {
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	return strings.ToValidUTF8(printable(program[:min(len(program), metavalidation.FieldManagerMaxLength)]), "")
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

func (e *edit) isApply() bool { return types.PatchType(e.mediaType) == types.ApplyYAMLPatchType }

func (e *edit) requestOptions() request.Options {
	options := request.Options{DryRun: len(e.options.DryRun) > 0, MayCreate: e.isApply()}
	if !e.isApply() { // which has recorded its manager already
		options.Manager = e.options.FieldManager
	}
	return options
}

// result works out the object that the client wants. current is of the edit's form, or nil if there is none.
func (e *edit) result(current store.Object) (wanted store.Object, err error) {
	e.flaws = nil
	if e.isPatch {
		wanted, err = patchers[types.PatchType(e.mediaType)](e, current)
	} else {
		wanted, err = e.replacement(current)
	}
	if err != nil {
		return nil, err
	}
	if got := wanted.GetNamespace(); got != "" && e.namespace != "" && got != e.namespace {
		return nil, badRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	if wanted.SetNamespace(e.namespace); e.name != "" && wanted.GetName() != e.name {
		return nil, badRequest("the name of the object (%s) does not match the name on the URL (%s)", wanted.GetName(), e.name)
	}
	return wanted, nil
}

func (e *edit) replacement(current store.Object) (store.Object, error) {
	wanted, flaws, err := e.decode(e.mediaType, e.body)
	if err := cmp.Or(err, e.validateFields(flaws)); err != nil {
		return nil, badRequest("the body cannot be handled as a %s: %v", e.kind.Kind, err)
	}
	if uid := wanted.GetUID(); uid != "" && current != nil {
		if err := request.CheckPreconditions(&metav1.Preconditions{UID: &uid}, current); err != nil {
			return nil, apierrors.NewConflict(e.resource, e.name, err)
		}
	}
	return wanted, nil
}

// validateFields does with unknown and duplicate fields what the client has asked for.
func (e *edit) validateFields(flaws []error) error {
	switch {
	case len(flaws) == 0 || e.options.FieldValidation == metav1.FieldValidationIgnore:
	case e.options.FieldValidation == metav1.FieldValidationStrict:
		return runtime.NewStrictDecodingError(flaws)
	default:
		e.flaws = append(e.flaws, flaws...)
	}
	return nil
}
