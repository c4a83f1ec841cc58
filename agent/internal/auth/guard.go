package auth

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// strangersBodyTimeout is how long net/http may go on discarding the body of a request that has been turned away.
const strangersBodyTimeout = 5 * time.Second

var (
	errUnauthorized = apierrors.NewUnauthorized("Unauthorized")
	errUnclearPath  = apierrors.NewBadRequest("the path has an escaped or doubled slash, or a segment of dots")
)

// Guard lets a request through only if its caller is known and has the right to it, whatever its path. The listener
// must verify client certificates against the node's authority alone, since each is the administrator's.
func (a *Access) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
			a.serve(w, r, administrator(), nil, next)
			return
		}
		scheme, text, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			turnAway(w)
			return
		}
		token, err := a.verify(strings.TrimSpace(text), []string{Audience})
		if err != nil {
			a.log.Debug("Refusing a token", "from", r.RemoteAddr, "error", err)
			turnAway(w)
			return
		}
		a.serve(w, r, token.user(), token, next)
	})
}

// Trust is Guard for the socket, whose mode lets in only the administrator.
func (a *Access) Trust(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.serve(w, r, administrator(), nil, next) })
}

// serve authorizes the request of a known caller. token is nil if the caller needed none.
func (a *Access) serve(w http.ResponseWriter, r *http.Request, user User, token *claims, next http.Handler) {
	request := requestOf(r)
	ctx := a.markPod(r.Context(), request)
	user, err := a.impersonate(user, r.Header)
	switch {
	case err != nil:
	case !isAdmin(user) && !hasPlainPath(r):
		err = errUnclearPath
	default:
		err = a.require(user, request)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	ctx = context.WithValue(ctx, callerKey{}, caller{user, request})
	if token != nil && request.isStream() {
		var done func()
		ctx, done = a.whileAlive(ctx, token)
		defer done()
	}
	r = r.WithContext(ctx)
	r.Header = r.Header.Clone()
	r.Header.Del("Authorization") // so that no handler can log it or pass it on
	next.ServeHTTP(w, r)
}

// turnAway also ends the connection, so that strangers cannot hold on to the few that there are.
func turnAway(w http.ResponseWriter) {
	w.Header().Set("Connection", "close")
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(strangersBodyTimeout)) // a test's recorder has none
	refuse(w, errUnauthorized)
}

func refuse(w http.ResponseWriter, err error) {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // fails only when the client has gone
}
