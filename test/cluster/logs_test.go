//go:build cluster

package cluster

import (
	"io"
	"net/http"
	"strings"

	"golang.org/x/net/websocket"
)

func readsLogsThroughAPIServer(_ cluster, u user) {
	u.create(podYAML("app", `containers: [{APP, args: ['log=3', wait]}]`))
	u.awaitPod("app", serving)
	u.awaitOutput("line 3", "logs", "app")

	config := must(websocket.NewConfig(strings.Replace(apiServer, "https", "wss", 1)+u.in("pods/app/log"), "http://localhost"))
	config.Protocol, config.TlsConfig = []string{"binary.k8s.io"}, u.plane.admin.Transport.(*http.Transport).TLSClientConfig.Clone()
	config.TlsConfig.NextProtos = nil
	for range 10 { // timing decides whether the end of a log comes with its last bytes
		conn := must(config.DialContext(u.Context()))
		if got, err := io.ReadAll(conn); string(got) != "line 1\nline 2\nline 3\n" || err != nil {
			u.Errorf("over a WebSocket, the log is %q, %v", got, err)
		}
		conn.Close()
	}

	const want = "Error from server (BadRequest): previous terminated container \"main\" in pod \"app\" not found\n"
	if got, _ := u.try("", "logs", "app", "--previous"); got != want {
		u.Errorf("the error is %q", got)
	}
}
