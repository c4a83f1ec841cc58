package fake

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// Metadata makes an object ten days old, so that its AGE holds still.
func Metadata(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-241 * time.Hour)),
		Labels: map[string]string{"app": name}, Annotations: map[string]string{store.FileAnnotation: name + ".yaml"},
	}
}

// PendingPod has one container, "app".
func PendingPod(name string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: Metadata("default", name),
		Spec:       v1.PodSpec{NodeName: "box", Containers: []v1.Container{{Name: "app", Image: "app:1"}}},
		Status:     v1.PodStatus{Phase: v1.PodPending},
	}
}

// ReadyPod is PendingPod once it runs.
func ReadyPod(name string) *v1.Pod {
	pod := PendingPod(name)
	pod.Status = v1.PodStatus{
		Phase: v1.PodRunning, PodIP: "10.88.0.2",
		Conditions:        []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
		ContainerStatuses: []v1.ContainerStatus{{Name: "app", Ready: true, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}},
	}
	return pod
}
