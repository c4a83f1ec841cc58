package describe

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

func describeDeployment(ctx context.Context, agent *client.Client, p page, d *appsv1.Deployment) error {
	sets, err := client.ListAs[appsv1.ReplicaSet](ctx, agent, client.Query{Resource: client.ReplicaSets, Namespace: d.Namespace})
	if err != nil {
		return err
	}
	describeWorkload(p, d, d.Spec.Selector)
	p.field("Replicas", fmt.Sprintf("%s desired | %d updated | %d total | %d available | %d unavailable",
		show(d.Spec.Replicas, "1"), d.Status.UpdatedReplicas, d.Status.Replicas, d.Status.AvailableReplicas, d.Status.UnavailableReplicas))
	p.field("StrategyType", string(d.Spec.Strategy.Type))
	p.field("MinReadySeconds", fmt.Sprint(d.Spec.MinReadySeconds))
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		p.field("RollingUpdateStrategy", fmt.Sprintf("%s max unavailable, %s max surge", rolling.MaxUnavailable, rolling.MaxSurge))
	}
	if d.Spec.Paused {
		p.field("Paused", titled(true))
	}
	describeTemplate(p, &d.Spec.Template)
	var owned []string
	for _, set := range sets {
		if metav1.IsControlledBy(set, d) {
			owned = append(owned, fmt.Sprintf("%s (%d/%s replicas created)", set.Name, set.Status.Replicas, show(set.Spec.Replicas, "1")))
		}
	}
	p.optional("ReplicaSets", strings.Join(owned, "\n"))
	return nil
}

func describeReplicaSet(ctx context.Context, agent *client.Client, p page, s *appsv1.ReplicaSet) error {
	describeWorkload(p, s, s.Spec.Selector)
	p.field("Replicas", fmt.Sprintf("%d current / %s desired", s.Status.Replicas, show(s.Spec.Replicas, "1")))
	return describePods(ctx, agent, p, s, &s.Spec.Template)
}

func describeReplicationController(ctx context.Context, agent *client.Client, p page, c *v1.ReplicationController) error {
	describeWorkload(p, c, metav1.SetAsLabelSelector(c.Spec.Selector))
	p.field("Replicas", fmt.Sprintf("%d current / %s desired", c.Status.Replicas, show(c.Spec.Replicas, "1")))
	return describePods(ctx, agent, p, c, c.Spec.Template)
}

func describeDaemonSet(ctx context.Context, agent *client.Client, p page, s *appsv1.DaemonSet) error {
	describeWorkload(p, s, s.Spec.Selector)
	p.field("Desired Number of Nodes Scheduled", fmt.Sprint(s.Status.DesiredNumberScheduled))
	p.field("Current Number of Nodes Scheduled", fmt.Sprint(s.Status.CurrentNumberScheduled))
	p.field("Number of Nodes Scheduled with Up-to-date Pods", fmt.Sprint(s.Status.UpdatedNumberScheduled))
	p.field("Number of Nodes Scheduled with Available Pods", fmt.Sprint(s.Status.NumberAvailable))
	return describePods(ctx, agent, p, s, &s.Spec.Template)
}

func describeStatefulSet(ctx context.Context, agent *client.Client, p page, s *appsv1.StatefulSet) error {
	describeWorkload(p, s, s.Spec.Selector)
	p.field("Replicas", fmt.Sprintf("%s desired | %d total", show(s.Spec.Replicas, "1"), s.Status.Replicas))
	p.field("Update Strategy", string(s.Spec.UpdateStrategy.Type))
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		p.indented().optional("Partition", show(rolling.Partition, ""))
	}
	if err := describePods(ctx, agent, p, s, &s.Spec.Template); err != nil {
		return err
	}
	var claims []string
	for _, claim := range s.Spec.VolumeClaimTemplates {
		claims = append(claims, fmt.Sprintf("%s: %s %s", claim.Name, claim.Spec.Resources.Requests.Storage(), claim.Spec.AccessModes))
	}
	p.block("Volume Claims", claims)
	return nil
}

// describeWorkload writes what every workload's page opens with.
func describeWorkload(p page, workload metav1.Object, selector *metav1.LabelSelector) {
	p.field("Name", workload.GetName())
	p.field("Namespace", workload.GetNamespace())
	p.field("CreationTimestamp", timestamp(workload.GetCreationTimestamp()))
	describeLabels(p, workload)
	if selector != nil {
		p.field("Selector", metav1.FormatLabelSelector(selector))
	}
	if owner := metav1.GetControllerOf(workload); owner != nil {
		p.field("Controlled By", owner.Kind+"/"+owner.Name)
	}
}

// describePods counts a workload's pods, and shows what it makes them from.
func describePods(ctx context.Context, agent *client.Client, p page, workload metav1.Object, template *v1.PodTemplateSpec) error {
	pods, err := client.ListAs[v1.Pod](ctx, agent, client.Query{Resource: client.Pods, Namespace: workload.GetNamespace()})
	if err != nil {
		return err
	}
	in := map[v1.PodPhase]int{}
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, workload) {
			in[pod.Status.Phase]++
		}
	}
	p.field("Pods Status", fmt.Sprintf("%d Running / %d Waiting / %d Succeeded / %d Failed",
		in[v1.PodRunning], in[v1.PodPending], in[v1.PodSucceeded], in[v1.PodFailed]))
	if template != nil {
		describeTemplate(p, template)
	}
	return nil
}

func describeTemplate(p page, template *v1.PodTemplateSpec) {
	p = p.section("Pod Template")
	describeLabels(p, template)
	containers := func(heading string, all []v1.Container) {
		if len(all) == 0 {
			return
		}
		list := p.section(heading)
		for _, c := range all {
			one := list.section(c.Name)
			one.field("Image", c.Image)
			describeInvocation(one, &c)
			describeSurroundings(one, &c)
		}
	}
	containers("Init Containers", template.Spec.InitContainers)
	containers("Containers", template.Spec.Containers)
	describeVolumes(p, template.Spec.Volumes)
	p.optional("Priority Class Name", template.Spec.PriorityClassName)
	p.list("Node-Selectors", pairs(template.Spec.NodeSelector, "="))
	p.list("Tolerations", tolerations(template.Spec.Tolerations))
}

// withConditions ends a workload's page with its conditions. Unlike kubectl's they have the message, which says what is in the way.
func withConditions(describe describer) describer {
	return func(ctx context.Context, agent *client.Client, p page, object *unstructured.Unstructured) error {
		if err := describe(ctx, agent, p, object); err != nil {
			return err
		}
		conditioned, err := client.As[client.Conditioned](object)
		if err != nil || len(conditioned.Status.Conditions) == 0 {
			return err
		}
		table := p.table("Conditions", "Type", "Status", "Reason", "Message")
		for _, c := range conditioned.Status.Conditions {
			table.row(c.Type, string(c.Status), c.Reason, c.Message)
		}
		return nil
	}
}
