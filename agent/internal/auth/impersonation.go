package auth

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// impersonate returns the user whom a request's headers name, if the caller may act as them, or else the caller.
func (a *Access) impersonate(caller User, header http.Header) (User, error) {
	user := impersonated(header)
	switch {
	case user.Username == "" && user.UID == "" && len(user.Groups)+len(user.Extra) == 0:
		return caller, nil
	case user.Username == "":
		return User{}, apierrors.NewBadRequest("impersonating groups, a UID or extra fields needs a user to impersonate")
	}
	for _, right := range rightsToActAs(user) {
		right.Verb = "impersonate"
		if err := a.require(caller, right); err != nil {
			return User{}, err
		}
	}
	if namespace, name, ok := splitAccount(user.Username); ok && len(user.Groups) == 0 {
		user.Groups = accountUser(namespace, name).Groups
	}
	implied := groupAuthenticated
	if user.Username == userAnonymous {
		implied = groupUnauthenticated
	}
	if !slices.Contains(user.Groups, implied) && !slices.Contains(user.Groups, groupUnauthenticated) {
		user.Groups = append(user.Groups, implied)
	}
	return user, nil
}

func impersonated(header http.Header) User {
	user := User{
		Username: header.Get(authenticationv1.ImpersonateUserHeader), UID: header.Get(authenticationv1.ImpersonateUIDHeader),
		Groups: slices.Clone(header.Values(authenticationv1.ImpersonateGroupHeader)),
		Extra:  map[string]authenticationv1.ExtraValue{},
	}
	for name, values := range header {
		if key, ok := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); ok {
			key = strings.ToLower(key)
			if unescaped, err := url.PathUnescape(key); err == nil {
				key = unescaped
			}
			user.Extra[key] = append(user.Extra[key], values...)
		}
	}
	return user
}

// rightsToActAs has one request for each part of an identity.
func rightsToActAs(user User) []Request {
	rights := []Request{{Resource: "users", Name: user.Username}}
	if namespace, name, ok := splitAccount(user.Username); ok {
		rights[0] = Request{Resource: "serviceaccounts", Namespace: namespace, Name: name}
	}
	for _, group := range user.Groups {
		rights = append(rights, Request{Resource: "groups", Name: group})
	}
	if user.UID != "" {
		rights = append(rights, Request{Group: authenticationv1.GroupName, Resource: "uids", Name: user.UID})
	}
	for key, values := range user.Extra {
		for _, value := range values {
			rights = append(rights, Request{Group: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value})
		}
	}
	return rights
}
