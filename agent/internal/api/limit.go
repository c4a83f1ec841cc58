package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/auth"
)

const (
	// bodyTimeout is how long a client may take to send a request's body.
	bodyTimeout       = 30 * time.Second
	longestTurn       = time.Second
	retryAfterSeconds = 1
)

// load is what requests hold while they are open.
type load struct {
	requests  int
	streams   int // and evictions, which last as long as their pods like
	bodyBytes int64
}

// share is what some callers may hold at once.
type share struct {
	name string
	load
	turns int // how many of the requests are worked on at a time; the others wait
}

// Root's share is apart from the accounts'. It has many requests, since Helm sends all objects of a kind at once.
var (
	rootShare     = share{"root", load{2048, 512, 64 << 20}, 4}
	accountShare  = share{"one account", load{128, 128, 8 << 20}, 2}
	accountsShare = share{"all accounts together", load{512, 512, 32 << 20}, 4}
)

// pool is a share, and how much of it is held.
type pool struct {
	share
	held    load
	working chan struct{}
}

func newPool(s share) *pool { return &pool{share: s, working: make(chan struct{}, s.turns)} }

func (p *pool) add(l load, sign int) {
	p.held = load{p.held.requests + sign*l.requests, p.held.streams + sign*l.streams, p.held.bodyBytes + int64(sign)*l.bodyBytes}
}

func (p *pool) refusal(l load) error {
	var passed string
	switch {
	case p.held.requests+l.requests > p.requests:
		passed = fmt.Sprintf("%d requests in flight", p.requests)
	case p.held.streams+l.streams > p.streams:
		passed = fmt.Sprintf("%d watches and other streams open", p.streams)
	case p.held.bodyBytes+l.bodyBytes > p.bodyBytes:
		passed = fmt.Sprintf("%d MiB of requests in flight", p.bodyBytes>>20)
	default:
		return nil
	}
	return apierrors.NewTooManyRequests(fmt.Sprintf("too many requests: %s may have %s; try again later", p.name, passed), retryAfterSeconds)
}

// limiter keeps callers from using up the agent's memory and processors, and each other's share of them.
type limiter struct {
	next      http.Handler
	accountOf func(context.Context) string

	mu             sync.Mutex
	root, accounts *pool
	byAccount      map[string]*pool // of those that have a request open
}

// Limit holds each caller to its share. Serve the one result on every listener, behind auth's Guard or Trust.
func Limit(next http.Handler) http.Handler {
	return limit(next, func(ctx context.Context) string {
		if auth.IsAdmin(ctx) {
			return ""
		}
		user, _ := auth.UserFrom(ctx)
		return "user " + user.Username
	})
}

// limit takes a function that names a request's caller, or returns "" for root.
func limit(next http.Handler, accountOf func(context.Context) string) http.Handler {
	l := &limiter{next: next, accountOf: accountOf, root: newPool(rootShare), accounts: newPool(accountsShare), byAccount: map[string]*pool{}}
	return handler(l.serve)
}

func (l *limiter) serve(w http.ResponseWriter, r *http.Request) error {
	control := http.NewResponseController(w)
	if r.ContentLength != 0 {
		// Also for a refusal, after which net/http reads a short body to its end. Only a test's writer has no deadlines.
		_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	}
	if r.ContentLength > maxBodyBytes {
		return errBodyTooLarge
	}
	account, needed := l.accountOf(r.Context()), loadOf(r)
	pools, err := l.take(account, needed)
	if err != nil {
		return err
	}
	defer l.giveBack(account, pools, needed)
	if r.ContentLength != 0 { // before the turn, so that a slow sender holds up nobody
		if err := bufferBody(w, r); err != nil {
			return err
		}
		_ = control.SetReadDeadline(time.Time{})
	}
	writer := &turnWriter{ResponseWriter: w, control: control, stream: auth.IsStream(r), awaitTurn: func() (func(), error) {
		return awaitTurn(r.Context(), pools, needed)
	}}
	defer func() { writer.endTurn() }() // whichever is its last
	if err := writer.takeTurn(); err != nil {
		return err
	}
	l.next.ServeHTTP(writer, r)
	return nil
}

var evictionPath = regexp.MustCompile(`^/api/v1/namespaces/[^/]+/pods/[^/]+/eviction$`)

func loadOf(r *http.Request) load {
	needed := load{requests: 1, bodyBytes: r.ContentLength}
	if r.ContentLength < 0 { // not known yet
		needed.bodyBytes = maxBodyBytes
	}
	if auth.IsStream(r) || evictionPath.MatchString(r.URL.Path) {
		needed.requests, needed.streams = 0, 1
	}
	return needed
}

// take returns the pools that a caller draws on, its own first.
func (l *limiter) take(account string, needed load) ([]*pool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pools := []*pool{l.root}
	if account != "" {
		pools = []*pool{cmp.Or(l.byAccount[account], newPool(accountShare)), l.accounts}
	}
	for _, p := range pools {
		if err := p.refusal(needed); err != nil {
			return nil, err
		}
	}
	for _, p := range pools {
		p.add(needed, 1)
	}
	l.byAccount[account] = pools[0]
	return pools, nil
}

func (l *limiter) giveBack(account string, pools []*pool, held load) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range pools {
		p.add(held, -1)
	}
	if pools[0].held == (load{}) {
		delete(l.byAccount, account)
	}
}

var errBodyTooLarge = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBodyBytes))

func bufferBody(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return errBodyTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failure(http.StatusRequestTimeout, metav1.StatusReasonTimeout, fmt.Sprintf("the request's body did not arrive within %v", bodyTimeout))
	case err != nil:
		return badRequest("reading the request's body: %v", err)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return nil
}

// turns has a function for each pool that ends a request's turn there. It may be called again.
type turns []func()

func (t turns) end() {
	for _, end := range t {
		end()
	}
}

// awaitTurn returns when a request may be worked on. The caller ends the turn, also after an error.
func awaitTurn(ctx context.Context, pools []*pool, needed load) (end func(), err error) {
	turns, err := awaitTurns(ctx, pools)
	if err != nil {
		return turns.end, err
	}
	// A request that waits, as for a hung disk, makes way for other callers. An account's own turn stays taken, so that
	// its costly requests cannot pile up.
	overdue := turns[len(turns)-1:]
	if needed.streams > 0 {
		overdue = turns
	}
	timer := time.AfterFunc(longestTurn, overdue.end)
	return func() {
		timer.Stop()
		turns.end()
	}, nil
}

// awaitTurns queues in each pool in order, so that a busy account has few places in the queue that it shares with others.
// The caller ends the turns, also after an error.
func awaitTurns(ctx context.Context, pools []*pool) (taken turns, err error) {
	for _, p := range pools {
		select {
		case p.working <- struct{}{}:
			taken = append(taken, sync.OnceFunc(func() { <-p.working }))
		case <-ctx.Done():
			return taken, ctx.Err()
		}
	}
	return taken, nil
}
