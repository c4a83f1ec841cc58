package node

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/test/testhost"
)

// Send makes a request of the agent's API, expects a status code, and returns the answer. The body is YAML, and that of a
// PATCH is a strategic merge patch.
func Send[T any](n *Node, method, path, body string, want int) (answer T) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testhost.Patience)
	defer cancel()
	if body != "" {
		encoded, err := yaml.YAMLToJSON(dedent(body))
		n.must(err)
		body = string(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://minilet"+path, strings.NewReader(body))
	n.must(err)
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := n.api.Do(request)
	n.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if n.must(err); response.StatusCode != want {
		n.t.Fatalf("%s %s: %s, want %d: %s", method, path, response.Status, want, text)
	}
	n.must(json.Unmarshal(text, &answer))
	return answer
}
