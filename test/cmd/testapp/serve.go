package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

func (a app) serve(port int, secure bool) {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	check(err)
	if secure {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{selfSigned()}})
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", a.serveHTTP)
	mux.HandleFunc("POST /grpc.health.v1.Health/Check", serveHealthCheck)
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { check(server.Serve(listener)) }()
}

func (a app) answerUDP(port int) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: port})
	check(err)
	go func() {
		for {
			_, client, err := socket.ReadFrom(make([]byte, 1))
			check(err)
			_, _ = socket.WriteTo([]byte(a), client) // UDP promises nothing.
		}
	}()
}

// answer gives the status for an HTTP path, or for a gRPC service of the same name:
//
//	/if/SWITCH       200 if the file /timeline/SWITCH exists, else 503
//	/unless/SWITCH   the reverse
//	/status/CODE
//	/delay/1s        200, late
//
// Anything else is 200.
func answer(path string) int {
	switch verb, value, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/"); verb {
	case "if", "unless":
		if switchedOn(value) != (verb == "if") {
			return http.StatusServiceUnavailable
		}
	case "status":
		return number(value)
	case "delay":
		time.Sleep(duration(value))
	}
	return http.StatusOK
}

// serveHTTP replies with the app's name and the request's headers. ?mark=EVENT goes on the timeline,
// followed by the values of any X-Mark headers.
func (a app) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if event := r.URL.Query().Get("mark"); event != "" {
		a.mark(strings.Join(append([]string{event}, r.Header.Values("X-Mark")...), " "))
	}
	w.WriteHeader(answer(r.URL.Path))
	fmt.Fprintf(w, "%s\nHost: %s\n", a, r.Host)
	_ = r.Header.Write(w) // A probe may hang up early.
}

// serveHealthCheck spells out the two one-field messages, since gRPC's library would double the image.
func serveHealthCheck(w http.ResponseWriter, r *http.Request) {
	const (
		serviceOffset       = 7 // the frame's flag and length, the field's tag and length
		serving, notServing = 1, 2
	)
	request, _ := io.ReadAll(r.Body)
	status := byte(notServing)
	if answer(string(request[min(serviceOffset, len(request)):])) == http.StatusOK {
		status = serving
	}
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Trailer", "Grpc-Status")
	_, _ = w.Write([]byte{0, 0, 0, 0, 2, 1 << 3, status})
	w.Header().Set("Grpc-Status", "0")
}

func selfSigned() tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(err)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}
}
