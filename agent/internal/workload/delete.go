package workload

import (
	"errors"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// deletion is what a user is deleting, if anything.
type deletion struct {
	pod string
	job types.UID
}

// DeletePod starts to stop any pod. A workload's is replaced by its workload: left to the pod manager it would come back
// as it was, even one of a Job that has finished. Errors are StatusErrors.
func (c *Controller) DeletePod(namespace, name string, graceSeconds *int64) error {
	pod, exists := c.Store.Pods.Get(namespace, name)
	if !exists {
		return c.Pods.DeletePod(namespace, name, graceSeconds)
	}
	err := store.ErrNotFound
	if key, owned := ownerOf(pod); owned {
		err = c.reconcile(key, deletion{pod: name})
	}
	if errors.Is(err, store.ErrNotFound) {
		return c.Pods.DeletePod(namespace, name, graceSeconds)
	} else if err != nil {
		return apierrors.NewInternalError(err)
	}
	// After this the pod is on its way out, and may have gone. All that is left to do is to hurry it.
	c.Pods.Sync()
	if now, ok := c.Store.Pods.Get(namespace, name); ok && now.UID == pod.UID && graceSeconds != nil {
		_ = c.Pods.DeletePod(namespace, name, graceSeconds)
	}
	return nil
}

// DeleteJob stops and removes a Job with its pods. One that a file declares then runs again, under another UID. The
// outcome has been saved when it returns. Errors are StatusErrors.
func (c *Controller) DeleteJob(job *batchv1.Job) error {
	key, derived := controllerOf(job)
	if !derived {
		key = kinds.KeyOf(job)
	}
	if err := c.reconcile(key, deletion{job: job.UID}); err != nil && !errors.Is(err, store.ErrNotFound) {
		return apierrors.NewInternalError(err)
	}
	return nil
}
