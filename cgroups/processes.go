package cgroups

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// ContainerProcesses lists the processes of the container with the given ID, and none once its cgroup has gone.
func (t *Tree) ContainerProcesses(pod *v1.Pod, id string) ([]int, error) {
	path := t.containerPath(pod, id)
	pids, err := processesUnder(t.dir("pids", path))
	if err != nil {
		return nil, fmt.Errorf("list the processes of cgroup %s: %w", path, err)
	}
	return pids, nil
}
