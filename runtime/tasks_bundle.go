package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/retry"
	"github.com/minilet/minilet/runtime/rpc"
)

// A bundle is the folder that containerd keeps for a task. One that it was making or deleting when it was killed can outlast
// its restart. No task of that ID can then be created, and no call removes the folder.

// bundleTimeout is how long a bundle without a task may still be that of a create which containerd is undoing.
const bundleTimeout = 10 * time.Second

var bundleExists = regexp.MustCompile(`mkdir (/.*/io\.containerd\.runtime\.v2\.task/([^/]+/[0-9a-f]{64})): file exists`)

// bundleInTheWay returns the path of the container's bundle, if that is why a create has failed.
func bundleInTheWay(id string, err error) (path string, found bool) {
	if match := bundleExists.FindStringSubmatch(fmt.Sprint(err)); match != nil && match[2] == rpc.Namespace+"/"+id {
		return match[1], true
	}
	return "", false
}

// clearBundle sees to it that a container without a task has no bundle. containerd tells of one only by refusing a create, so this
// asks for a task whose shim does not exist. No process starts, and so none can hinder the deletion of that create's own bundle.
func (t *taskService) clearBundle(ctx context.Context, id string) error {
	for began := time.Now(); ; {
		_, err := t.client.TaskService().Create(ctx, &tasksapi.CreateTaskRequest{ContainerID: id, RuntimePath: impossiblePath})
		if inconclusive(err) {
			return err
		}
		path, blocked := bundleInTheWay(id, err)
		if !blocked {
			return nil
		}
		if err := t.awaitBundleRemoval(ctx, id, path, began); err != nil {
			return err
		}
	}
}

// awaitBundleRemoval gives containerd a moment more to remove a bundle, or removes it once that has had its time.
func (t *taskService) awaitBundleRemoval(ctx context.Context, id, path string, since time.Time) error {
	switch _, err := t.state(ctx, id); {
	case !rpc.NotFound(err):
		return cmp.Or(err, errors.New("its task has appeared meanwhile"))
	case time.Since(since) < bundleTimeout:
		return retry.Pause(ctx, waitRetryPause)
	case !files.Exists(path):
		return fmt.Errorf("containerd has left %s, which minilet cannot see: remove it", path)
	default:
		// containerd deletes a bundle by way of this name, and so fails for as long as a crash has left it taken.
		return errors.Join(removeBundle(filepath.Join(filepath.Dir(path), "."+id)), removeBundle(path))
	}
}

// removeBundle copes with a root that is not empty: the OCI runtime may have gone on making mount points after it was unmounted.
func removeBundle(path string) error { return files.UnmountAndRemove(path, unix.MNT_DETACH) }
