package kinds

import (
	"bytes"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What the field that holds an autoscaler's target is called in managedFields, in each version.
const targetInV1, targetInV2 = `"f:targetCPUUtilizationPercentage"`, `"f:metrics"`

func autoscalerV1() *OlderVersion {
	return &OlderVersion{
		GroupVersion: autoscalingv1.SchemeGroupVersion,
		New:          func() Object { return new(autoscalingv1.HorizontalPodAutoscaler) },
		ToOlder:      untyped(autoscalerToV1),
		FromOlder: func(older, current Object) Object {
			known, _ := current.(*autoscalingv2.HorizontalPodAutoscaler)
			return autoscalerFromV1(older.(*autoscalingv1.HorizontalPodAutoscaler), known)
		},
	}
}

func isCPUUtilization(metric autoscalingv2.MetricSpec) bool {
	return metric.Resource != nil && metric.Resource.Name == v1.ResourceCPU && metric.Resource.Target.AverageUtilization != nil
}

func autoscalerToV1(a *autoscalingv2.HorizontalPodAutoscaler) Object {
	older := &autoscalingv1.HorizontalPodAutoscaler{
		ObjectMeta: a.ObjectMeta,
		Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv1.CrossVersionObjectReference(a.Spec.ScaleTargetRef),
			MinReplicas:    a.Spec.MinReplicas, MaxReplicas: a.Spec.MaxReplicas,
		},
		Status: autoscalingv1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: a.Status.ObservedGeneration, LastScaleTime: a.Status.LastScaleTime,
			CurrentReplicas: a.Status.CurrentReplicas, DesiredReplicas: a.Status.DesiredReplicas,
		},
	}
	older.SetGroupVersionKind(autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"))
	older.ManagedFields = renamedFields(a.ManagedFields, older.APIVersion, targetInV2, targetInV1)
	if i := slices.IndexFunc(a.Spec.Metrics, isCPUUtilization); i >= 0 {
		older.Spec.TargetCPUUtilizationPercentage = a.Spec.Metrics[i].Resource.Target.AverageUtilization
		if measured := a.Status.CurrentMetrics; i < len(measured) && measured[i].Resource != nil {
			older.Status.CurrentCPUUtilizationPercentage = measured[i].Resource.Current.AverageUtilization
		}
	}
	return older
}

func autoscalerFromV1(older *autoscalingv1.HorizontalPodAutoscaler, current *autoscalingv2.HorizontalPodAutoscaler) Object {
	a := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: older.ObjectMeta}
	if current != nil {
		a.Spec = *current.Spec.DeepCopy()
	}
	a.SetGroupVersionKind(autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"))
	a.ManagedFields = renamedFields(older.ManagedFields, a.APIVersion, targetInV1, targetInV2)
	a.Spec.ScaleTargetRef = autoscalingv2.CrossVersionObjectReference(older.Spec.ScaleTargetRef)
	a.Spec.MinReplicas, a.Spec.MaxReplicas = older.Spec.MinReplicas, older.Spec.MaxReplicas
	switch percent, i := older.Spec.TargetCPUUtilizationPercentage, slices.IndexFunc(a.Spec.Metrics, isCPUUtilization); {
	case percent == nil:
		a.Spec.Metrics = slices.DeleteFunc(a.Spec.Metrics, isCPUUtilization)
	case i < 0:
		a.Spec.Metrics = append(a.Spec.Metrics, onCPU(*percent)...)
	default:
		a.Spec.Metrics[i].Resource.Target.AverageUtilization = percent
	}
	return a
}

// renamedFields carries managedFields over to another version, in which one field has another name.
func renamedFields(entries []metav1.ManagedFieldsEntry, apiVersion, from, to string) []metav1.ManagedFieldsEntry {
	entries = slices.Clone(entries)
	for i, entry := range entries {
		if entry.FieldsV1 != nil {
			entries[i].APIVersion, entries[i].FieldsV1 = apiVersion, new(metav1.FieldsV1)
			entries[i].FieldsV1.SetRawBytes(bytes.ReplaceAll(entry.FieldsV1.GetRawBytes(), []byte(from), []byte(to)))
		}
	}
	return entries
}
