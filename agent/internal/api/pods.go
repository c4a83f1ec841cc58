package api

import (
	"log/slog"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// podStreams serves what flows into and out of a pod's containers.
type podStreams struct {
	node Node
	log  *slog.Logger
}

// chooseContainer checks a container's name. Only a pod with one container may leave it out.
func chooseContainer(pod *v1.Pod, name string) (string, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	switch {
	case slices.Contains(names, name):
		return name, nil
	case name != "":
		return "", badRequest("container %s is not valid for pod %s", name, pod.Name)
	case len(pod.Spec.Containers) == 1:
		return pod.Spec.Containers[0].Name, nil
	}
	return "", badRequest("a container name must be specified for pod %s, choose one of: %v", pod.Name, names)
}
