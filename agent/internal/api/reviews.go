package api

import (
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/auth"
	"github.com/minilet/minilet/agent/internal/store"
)

// review is a kind that is never stored: a question that is posted, and comes back with the answer as its status.
type review struct {
	schema.GroupVersionKind
	namespaced bool
	serve      handler
}

func reviews(access *auth.Access) []servedKind {
	a := reviewer{access}
	identity, rights := authenticationv1.SchemeGroupVersion.WithKind, authorizationv1.SchemeGroupVersion.WithKind
	return []servedKind{
		newReview(identity("SelfSubjectReview"), false, a.self),
		newReview(identity("TokenReview"), false, a.token),
		newReview(rights("LocalSubjectAccessReview"), true, a.localAccess),
		newReview(rights("SelfSubjectAccessReview"), false, a.selfAccess),
		newReview(rights("SelfSubjectRulesReview"), false, a.selfRules),
		newReview(rights("SubjectAccessReview"), false, a.access),
	}
}

func newReview[T any, P interface {
	*T
	store.Object
}](kind schema.GroupVersionKind, namespaced bool, answer func(*http.Request, P) error) review {
	return review{kind, namespaced, func(w http.ResponseWriter, r *http.Request) error {
		question := P(new(T))
		if err := readQuestion(r, kind, question); err != nil {
			return err
		}
		if err := answer(r, question); err != nil {
			return err
		}
		respond(w, http.StatusCreated, question)
		return nil
	}}
}

// readQuestion reads the body of a review or a TokenRequest.
func readQuestion(r *http.Request, kind schema.GroupVersionKind, into store.Object) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if decode(body, kind, into) != nil { // the decoder's error may quote a token
		return badRequest("the body is not a valid %s", kind.Kind)
	}
	if sent := into.GetObjectKind().GroupVersionKind().Kind; sent != "" && sent != kind.Kind {
		return badRequest("the body is a %s, not a %s", sent, kind.Kind)
	}
	into.GetObjectKind().SetGroupVersionKind(kind)
	return nil
}

func (k review) plural() string { return strings.ToLower(k.Kind) + "s" }

func (k review) groupVersion() schema.GroupVersion { return k.GroupVersion() }

func (k review) resources() []metav1.APIResource {
	return []metav1.APIResource{{
		Name: k.plural(), SingularName: strings.ToLower(k.Kind), Kind: k.Kind, Namespaced: k.namespaced, Verbs: metav1.Verbs{"create"},
	}}
}

func (k review) route(mux *http.ServeMux) {
	root := pathOf(k.GroupVersion())
	if k.namespaced {
		root += "/namespaces/{namespace}"
	}
	mux.Handle(root+"/"+k.plural(), handler(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != http.MethodPost {
			return apierrors.NewMethodNotSupported(schema.GroupResource{Group: k.Group, Resource: k.plural()}, r.Method)
		}
		return k.serve(w, r)
	}))
}

// reviewer answers the reviews.
type reviewer struct{ auth *auth.Access }

func callerOf(r *http.Request) (auth.User, error) {
	user, ok := auth.UserFrom(r.Context())
	if !ok {
		return user, badRequest("no user present on request")
	}
	return user, nil
}

func (reviewer) self(r *http.Request, review *authenticationv1.SelfSubjectReview) (err error) {
	review.CreationTimestamp = metav1.Now()
	review.Status.UserInfo, err = callerOf(r)
	return err
}

func (a reviewer) token(_ *http.Request, review *authenticationv1.TokenReview) error {
	if review.Spec.Token == "" {
		return badRequest("token is required for TokenReview in authentication")
	}
	review.Status = a.auth.ReviewToken(review.Spec)
	return nil
}

func (a reviewer) selfRules(r *http.Request, review *authorizationv1.SelfSubjectRulesReview) error {
	user, err := callerOf(r)
	if err != nil {
		return err
	}
	if review.Spec.Namespace == "" {
		return badRequest("no namespace on request")
	}
	status := authorizationv1.SubjectRulesReviewStatus{ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{}}
	for _, rule := range a.auth.Rules(user, review.Spec.Namespace) {
		if len(rule.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		} else {
			status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{
				Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
			})
		}
	}
	review.Status = status
	return nil
}

func (a reviewer) selfAccess(r *http.Request, review *authorizationv1.SelfSubjectAccessReview) error {
	user, err := callerOf(r)
	if err != nil {
		return err
	}
	review.Status, err = a.decide(review.Kind, authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, Groups: user.Groups,
		ResourceAttributes: review.Spec.ResourceAttributes, NonResourceAttributes: review.Spec.NonResourceAttributes,
	})
	return err
}

func (a reviewer) access(_ *http.Request, review *authorizationv1.SubjectAccessReview) (err error) {
	review.Status, err = a.decide(review.Kind, review.Spec)
	return err
}

// localAccess is for a namespace's administrator, who may ask only about that namespace.
func (a reviewer) localAccess(r *http.Request, review *authorizationv1.LocalSubjectAccessReview) (err error) {
	namespace, spec := r.PathValue("namespace"), field.NewPath("spec")
	switch about := review.Spec.ResourceAttributes; {
	case review.Namespace != "" && review.Namespace != namespace:
		return badRequest("the namespace of the provided object does not match the namespace sent on the request")
	case review.Spec.NonResourceAttributes != nil:
		return invalidReview(review.Kind, field.Invalid(spec.Child("nonResourceAttributes"), field.OmitValueType{}, "disallowed on this kind of request"))
	case about != nil && about.Namespace != namespace:
		return invalidReview(review.Kind, field.Invalid(spec.Child("resourceAttributes", "namespace"), about.Namespace, "must match metadata.namespace"))
	}
	review.Namespace = namespace
	review.Status, err = a.decide(review.Kind, review.Spec)
	return err
}

func (a reviewer) decide(kind string, spec authorizationv1.SubjectAccessReviewSpec) (status authorizationv1.SubjectAccessReviewStatus, err error) {
	var request auth.Request
	switch resource, path := spec.ResourceAttributes, spec.NonResourceAttributes; {
	case (resource == nil) == (path == nil):
		return status, invalidReview(kind, field.Invalid(field.NewPath("spec", "resourceAttributes"), field.OmitValueType{},
			"exactly one of nonResourceAttributes or resourceAttributes must be specified"))
	case spec.User == "" && len(spec.Groups) == 0:
		return status, invalidReview(kind, field.Invalid(field.NewPath("spec", "user"), "", "at least one of user or group must be specified"))
	case path != nil:
		request = auth.Request{Verb: path.Verb, Path: path.Path}
	default:
		request = auth.Request{
			Verb: resource.Verb, Group: resource.Group, Resource: resource.Resource, Subresource: resource.Subresource,
			Namespace: resource.Namespace, Name: resource.Name,
		}
	}
	status.Allowed, status.Reason = a.auth.Authorize(auth.User{Username: spec.User, Groups: spec.Groups}, request)
	return status, nil
}

func invalidReview(kind string, fault *field.Error) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: authorizationv1.GroupName, Kind: kind}, "", field.ErrorList{fault})
}
