package api

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/minilet/minilet/agent/internal/store"
)

func podKind(table *store.Table[*v1.Pod], node Node, log *slog.Logger) servedKind {
	type pod = *v1.Pod
	streams := podStreams{node, log}
	upgrade := []string{http.MethodPost, http.MethodGet} // SPDY posts, and a WebSocket gets
	return &kind[pod]{
		table: table, plural: "pods", shortNames: []string{"po"}, categories: inAll, namespaced: true,
		delete: func(p pod, graceSeconds *int64) error { return node.DeletePod(p.Namespace, p.Name, graceSeconds) },
		subresources: []subresource[pod]{
			{"log", schema.GroupVersionKind{Kind: "Pod"}, []string{http.MethodGet}, streams.serveLog},
			{"exec", schema.GroupVersionKind{Kind: "PodExecOptions"}, upgrade, streams.serveExec},
			{"portforward", schema.GroupVersionKind{Kind: "PodPortForwardOptions"}, upgrade, streams.servePortForward},
			{"eviction", evictionKind, []string{http.MethodPost}, evictor{table, node}.serve},
		},
		fields: map[string]func(pod) string{
			"spec.hostNetwork":         func(p pod) string { return strconv.FormatBool(p.Spec.HostNetwork) },
			"spec.nodeName":            func(p pod) string { return p.Spec.NodeName },
			"spec.restartPolicy":       func(p pod) string { return string(p.Spec.RestartPolicy) },
			"spec.schedulerName":       func(p pod) string { return p.Spec.SchedulerName },
			"spec.serviceAccountName":  func(p pod) string { return p.Spec.ServiceAccountName },
			"status.nominatedNodeName": func(p pod) string { return p.Status.NominatedNodeName },
			"status.phase":             func(p pod) string { return string(p.Status.Phase) },
			"status.podIP":             func(p pod) string { return p.Status.PodIP },
		},
		columns: []column[pod]{
			nameColumn[pod](),
			{"Ready", always, func(p pod) string { s := summarize(p); return fmt.Sprintf("%d/%d", s.ready, s.total) }},
			{"Status", always, func(p pod) string { return summarize(p).status }},
			{"Restarts", always, func(p pod) string { return summarize(p).restarts.String() }},
			ageColumn[pod](),
			{"IP", wide, func(p pod) string { return cmp.Or(p.Status.PodIP, none) }},
			{"Node", wide, func(p pod) string { return cmp.Or(p.Spec.NodeName, none) }},
			{"Nominated Node", wide, func(p pod) string { return cmp.Or(p.Status.NominatedNodeName, none) }},
			{"Readiness Gates", wide, readinessGates},
		},
	}
}

func readinessGates(pod *v1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if store.Holds(pod, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}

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
