package auth

import (
	"context"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// User is who makes a request.
type User = authenticationv1.UserInfo

// Kubernetes' names for users and groups.
const (
	groupMasters         = "system:masters"
	groupAuthenticated   = "system:authenticated"
	groupUnauthenticated = "system:unauthenticated"
	groupAccounts        = "system:serviceaccounts"
	userAnonymous        = "system:anonymous"
	accountPrefix        = "system:serviceaccount:"
)

func administrator() User {
	return User{Username: "admin", Groups: []string{groupMasters, groupAuthenticated}}
}

func accountUser(namespace, name string) User {
	return User{
		Username: accountUsername(namespace, name),
		Groups:   []string{groupAccounts, groupAccounts + ":" + namespace, groupAuthenticated},
	}
}

func accountUsername(namespace, name string) string { return accountPrefix + namespace + ":" + name }

// splitAccount undoes accountUsername.
func splitAccount(username string) (namespace, name string, ok bool) {
	rest, ok := strings.CutPrefix(username, accountPrefix)
	namespace, name, _ = strings.Cut(rest, ":")
	return namespace, name, ok && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0
}

// isAdmin is true of those who may do anything, whatever has become of the roles.
func isAdmin(user User) bool { return slices.Contains(user.Groups, groupMasters) }

// caller is what the context of a request carries once it has been let in.
type caller struct {
	user    User
	request Request
}

type callerKey struct{}

func callerFrom(ctx context.Context) (caller, bool) {
	c, ok := ctx.Value(callerKey{}).(caller)
	return c, ok
}

// UserFrom returns who makes a request that Guard or Trust has let in. With impersonation, it is the one impersonated.
func UserFrom(ctx context.Context) (User, bool) {
	c, ok := callerFrom(ctx)
	return c.user, ok
}

// IsAdmin says that a request is the administrator's, which no role can make it.
func IsAdmin(ctx context.Context) bool {
	user, _ := UserFrom(ctx)
	return isAdmin(user)
}
