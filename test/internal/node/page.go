package node

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// AwaitPage waits until a GET from the host gives a body that holds text, and returns the body.
func (n *Node) AwaitPage(url, text string) (page string) {
	n.t.Helper()
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	n.Eventually(func() error {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if page = string(body); err == nil && !strings.Contains(page, text) {
			return fmt.Errorf("%s lacks %q: %s: %s", url, text, response.Status, page)
		}
		return err
	})
	return page
}
