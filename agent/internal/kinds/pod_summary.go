package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// summary is a pod as the columns READY, STATUS and RESTARTS show it.
type summary struct {
	ready, total int // of the containers that are meant to keep running: app containers and sidecars
	status       string
	restarts     restarts
}

func summarize(pod *v1.Pod) summary {
	s := summary{
		total:  len(pod.Spec.Containers),
		status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)),
	}
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(pod, c.Name) {
			s.total++
		}
	}
	if initializing, ofSidecars := s.addInitContainers(pod); !initializing || Holds(pod, v1.PodInitialized) {
		s.restarts = ofSidecars // those of finished init containers are history
		s.addAppContainers(pod)
	}
	if pod.DeletionTimestamp != nil && !Finished(pod) {
		s.status = "Terminating"
	}
	return s
}

// addInitContainers stops at the first init container that the pod is waiting for.
func (s *summary) addInitContainers(pod *v1.Pod) (initializing bool, ofSidecars restarts) {
	for i, c := range pod.Status.InitContainerStatuses {
		sidecar := isSidecar(pod, c.Name)
		s.restarts.add(c)
		if sidecar {
			ofSidecars.add(c)
		}
		ended, waiting := c.State.Terminated, c.State.Waiting
		switch {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecar && c.Started != nil && *c.Started:
			if c.Ready {
				s.ready++
			}
			continue
		case ended != nil:
			s.status = "Init:" + terminationReason(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			s.status = "Init:" + waiting.Reason
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
		}
		return true, ofSidecars
	}
	return false, ofSidecars
}

// addAppContainers takes the pod's status from the first container that is not running.
func (s *summary) addAppContainers(pod *v1.Pod) {
	var serving bool
	var failure string
	for _, c := range slices.Backward(pod.Status.ContainerStatuses) {
		s.restarts.add(c)
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case waiting != nil && waiting.Reason != "":
			s.status = waiting.Reason
		case ended != nil:
			s.status = terminationReason(ended)
			if ended.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && c.State.Running != nil:
			serving = true
			s.ready++
		}
	}
	// One container that has completed does not make a completed pod.
	switch {
	case s.status != "Completed":
	case serving && Holds(pod, v1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case serving:
		s.status = "NotReady"
	}
}

func terminationReason(state *v1.ContainerStateTerminated) string {
	switch {
	case state.Reason != "":
		return state.Reason
	case state.Signal != 0:
		return fmt.Sprintf("Signal:%d", state.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", state.ExitCode)
}

func isSidecar(pod *v1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool {
		return c.Name == name && c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
	})
}

type restarts struct {
	count int
	last  metav1.Time
}

func (r *restarts) add(c v1.ContainerStatus) {
	r.count += int(c.RestartCount)
	if previous := c.LastTerminationState.Terminated; previous != nil && previous.FinishedAt.After(r.last.Time) {
		r.last = previous.FinishedAt
	}
}

func (r restarts) String() string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.Itoa(r.count)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, age(r.last))
}

func readinessGates(pod *v1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if Holds(pod, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}
