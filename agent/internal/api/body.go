package api

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/minilet/minilet/agent/internal/bounds"
	"github.com/minilet/minilet/agent/internal/store"
)

// With an empty scheme, a decoder fills in whatever it is given.
var emptyScheme = runtime.NewScheme()

// form is the type in which a client reads and writes an object: the object's own, or another such as its Scale.
type form struct {
	kind        schema.GroupVersionKind
	subresource string
	empty       func() store.Object
}

func (k *kind) form() form {
	if k.isOlder {
		return form{kind: k.GroupVersionKind, empty: k.Older.New}
	}
	return form{kind: k.GroupVersionKind, empty: k.New}
}

// decode reads an object of the form. Unknown and duplicate fields come back as flaws, beside the object.
func (f form) decode(mediaType string, body []byte) (object store.Object, flaws []error, err error) {
	var decoder runtime.Decoder
	switch mediaType {
	case runtime.ContentTypeJSON, runtime.ContentTypeYAML:
		options := json.SerializerOptions{Yaml: mediaType == runtime.ContentTypeYAML, Strict: true}
		decoder = json.NewSerializerWithOptions(json.DefaultMetaFactory, emptyScheme, emptyScheme, options)
	default:
		decoder = protobuf.NewSerializer(emptyScheme, emptyScheme)
	}
	object = f.empty()
	if err := checkCost(body, object); err != nil {
		return nil, nil, f.redact(err)
	}
	_, got, err := decoder.Decode(body, &f.kind, object)
	if got != nil && got.Kind != "" && *got != f.kind {
		return nil, nil, fmt.Errorf("it is a %s of %s, and this path takes a %s of %s", got.Kind, got.GroupVersion(), f.kind.Kind, f.kind.GroupVersion())
	}
	if strict, ok := runtime.AsStrictDecodingError(err); ok {
		flaws, err = strict.Errors(), nil
	}
	object.GetObjectKind().SetGroupVersionKind(f.kind)
	return object, flaws, f.redact(err)
}

// redact replaces a library's error about a Secret, since those quote what they could not use.
func (f form) redact(err error) error {
	if err != nil && f.kind.Kind == "Secret" && !errors.As(err, new(*bounds.Error)) {
		return errors.New("it does not make a well-formed Secret: data takes base64 strings, and stringData plain ones (the cause is withheld, as it may quote a value)")
	}
	return err
}

func mediaTypeOf(r *http.Request) string {
	header := cmp.Or(r.Header.Get("Content-Type"), runtime.ContentTypeJSON)
	mediaType, _, _ := mime.ParseMediaType(header)
	return mediaType
}

func unsupportedMediaType(accepted string) error {
	return failure(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
		"the body of the request was in an unknown format - accepted media types include: "+accepted)
}

func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d bytes", tooLarge.Limit))
	}
	return body, err
}

// decode reads options or a review in any of the formats, and overlooks the fields that it does not know.
func decode(body []byte, kind schema.GroupVersionKind, into runtime.Object) error {
	if err := checkCost(body, into); err != nil {
		return err
	}
	_, _, err := serializer.NewCodecFactory(emptyScheme).UniversalDeserializer().Decode(body, &kind, into)
	return err
}
