package api

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// refuseRolloutStatus fails `kubectl rollout status` with the cause, while an edit of the object's file is refused. From
// the object alone, kubectl would blame a Deployment's deadline, and wait for ever on the other kinds.
func refuseRolloutStatus(r *http.Request, object store.Object) error {
	refusal := object.GetAnnotations()[store.RefusedAnnotation]
	if refusal == "" || !strings.HasSuffix(r.Header.Get("Kubectl-Command"), " rollout status") {
		return nil
	}
	return failure(http.StatusConflict, metav1.StatusReasonConflict, "an edit was refused, and the last good version runs on: "+refusal)
}
