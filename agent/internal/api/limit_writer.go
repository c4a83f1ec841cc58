package api

import (
	"bufio"
	"net"
	"net/http"
	"regexp"
	"time"
)

var podStream = regexp.MustCompile(`^/api/v1/namespaces/[^/]+/pods/[^/]+/(log|exec|portforward|eviction)$`)

// isStream says whether a request may last as long as its client, or its pod, likes.
func isStream(r *http.Request) bool {
	return podStream.MatchString(r.URL.Path) || r.Method == http.MethodGet && isSet(r.URL.Query(), "watch")
}

// turnWriter ends a request's turn when its answer is ready, so that a slow reader holds up nobody.
type turnWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	endTurn func()
	stream  bool // it sets its own deadlines
}

func (w *turnWriter) Write(data []byte) (int, error) {
	if w.endTurn(); !w.stream {
		_ = w.control.SetWriteDeadline(time.Now().Add(stallTimeout)) // net/http clears it after the request
	}
	return w.ResponseWriter.Write(data)
}

func (w *turnWriter) FlushError() error {
	w.endTurn()
	return w.control.Flush()
}

func (w *turnWriter) Flush() { _ = w.FlushError() }

// Hijack is for the SPDY and WebSocket libraries, which do not call Unwrap.
func (w *turnWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.endTurn()
	return w.control.Hijack()
}

func (w *turnWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
