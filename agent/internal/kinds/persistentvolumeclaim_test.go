package kinds_test

import (
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/admit"
)

func TestAClaimThatWillStayPendingDrawsOneWarning(t *testing.T) {
	const pending = ": asks for an existing PersistentVolume"
	for field, want := range map[string]string{
		"volumeName: media":               "spec.volumeName" + pending,
		"selector: {matchLabels: {a: b}}": "spec.selector" + pending,
		`storageClassName: ""`:            "spec.storageClassName" + pending,
		"storageClassName: local-path":    "spec.storageClassName: has no effect",
	} {
		text := "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, " +
			"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}, " + field + "}}"
		file := readFile(t, text, admit.Policy{})
		if warnings := describe(file.Warnings); len(file.Objects) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%s: warnings %q, errors %q", field, warnings, describe(file.Errors))
		}
	}
}
