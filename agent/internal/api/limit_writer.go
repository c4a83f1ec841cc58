package api

import (
	"bufio"
	"net"
	"net/http"
	"time"
)

// turnWriter ends a request's turn when its answer, or a part of it, is ready, so that a slow reader holds up nobody.
type turnWriter struct {
	http.ResponseWriter
	control   *http.ResponseController
	awaitTurn func() (end func(), err error)
	endTurn   func()
	stream    bool // it sets its own deadlines
}

// takeTurn waits until the request may be worked on. Even after an error, endTurn must be called.
func (w *turnWriter) takeTurn() (err error) {
	w.endTurn, err = w.awaitTurn()
	return err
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
