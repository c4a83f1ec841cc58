package describe

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

func describeClaim(ctx context.Context, agent *client.Client, p page, claim *v1.PersistentVolumeClaim) error {
	pods, err := client.ListAs[v1.Pod](ctx, agent, client.Query{Resource: client.Pods, Namespace: claim.Namespace})
	if err != nil {
		return err
	}
	var users, modes []string
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		}) {
			users = append(users, pod.Name)
		}
	}
	for _, mode := range claim.Status.AccessModes {
		modes = append(modes, string(mode))
	}

	p.field("Name", claim.Name)
	p.field("Namespace", claim.Namespace)
	p.field("StorageClass", show(claim.Spec.StorageClassName, ""))
	p.field("Status", string(claim.Status.Phase))
	p.field("Volume", claim.Spec.VolumeName)
	describeLabels(p, claim)
	p.field("Capacity", claim.Status.Capacity.Storage().String())
	p.list("Access Modes", modes)
	p.optional("VolumeMode", show(claim.Spec.VolumeMode, ""))
	p.list("Used By", users)
	return nil
}
