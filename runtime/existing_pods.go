package runtime

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/rpc"
)

// These two find an earlier agent's pods without a Runtime, which would write to the state directory.

// StartedPods lists the pods that have started a container and still have their sandbox in a run directory.
func StartedPods(runDir string) (pods []types.UID) {
	marks, _ := fs.Glob(os.DirFS(runDir), "sandboxes/*/runs/*/*/started") // fails only for a bad pattern
	for _, mark := range marks {
		pods = append(pods, types.UID(strings.Split(mark, "/")[1]))
	}
	return pods
}

// PodsInContainerd lists the pods that have a container in the containerd at address. It fails at once if that is down.
func PodsInContainerd(ctx context.Context, address string) (pods []types.UID, err error) {
	client, err := rpc.Connect(address, rpc.DefaultTimeout)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	records, err := client.ContainerService().List(ctx, fmt.Sprintf("labels.%q,labels.%q", labelVersion, labelPodUID))
	for _, record := range records {
		pods = append(pods, types.UID(record.Labels[labelPodUID]))
	}
	return pods, err
}
