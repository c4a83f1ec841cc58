package autoscale

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Kubernetes' defaults.
const (
	defaultTolerance = 0.1
	// cpuInitialization is how long after its start a pod's CPU counts only if it has been ready for a whole sample.
	cpuInitialization = 5 * time.Minute
	// initialReadiness is how long after its start a pod that turns unready has never been ready.
	initialReadiness = 30 * time.Second
)

// sample is what an autoscaler sees of its workload at one time.
type sample struct {
	now      time.Time
	replicas int32 // those that the workload wants
	pods     []*v1.Pod
	usage    map[types.UID]podUsage
}

// podUsage has what each running container uses, by its name.
type podUsage map[string]v1.ResourceList

// load is what some pods use of a resource, and what they would use at the target, in thousandths.
type load struct {
	pods                    int
	used, requested, target float64
}

func (l *load) add(other load) {
	l.pods, l.used, l.requested, l.target = l.pods+other.pods, l.used+other.used, l.requested+other.requested, l.target+other.target
}

// propose gives the replicas that would bring one metric to its target, and the metric's present value.
func (s sample) propose(metric autoscalingv2.MetricSpec, behavior *autoscalingv2.HorizontalPodAutoscalerBehavior) (int32, autoscalingv2.MetricStatus, error) {
	source, ok := kinds.ResourceMetricOf(metric)
	if !ok || source.Name != v1.ResourceCPU && source.Name != v1.ResourceMemory {
		return 0, autoscalingv2.MetricStatus{}, errors.New(kinds.OnlyResourceMetrics)
	}
	measured, unready, missing, err := s.loads(source)
	if err != nil {
		return 0, autoscalingv2.MetricStatus{}, err
	}
	// Pods with no usable measure are assumed to be such as to damp the change.
	assumed, rising := measured, measured.used > measured.target
	if rising {
		assumed.add(unready)
	} else {
		missing.used = max(missing.target, missing.requested)
	}
	assumed.add(missing)
	ratio := assumed.used / assumed.target
	wanted := int32(min(math.Ceil(assumed.used*float64(assumed.pods)/assumed.target), math.MaxInt32))
	if tolerates(behavior, ratio) || rising != (ratio > 1) || assumed.pods > measured.pods && rising != (wanted > s.replicas) {
		wanted = s.replicas
	}
	return wanted, statusOf(metric.Type, source, measured), nil
}

func tolerates(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior, ratio float64) bool {
	up, down := defaultTolerance, defaultTolerance
	if behavior != nil && behavior.ScaleUp.Tolerance != nil {
		up = behavior.ScaleUp.Tolerance.AsApproximateFloat64()
	}
	if behavior != nil && behavior.ScaleDown.Tolerance != nil {
		down = behavior.ScaleDown.Tolerance.AsApproximateFloat64()
	}
	return 1-down <= ratio && ratio <= 1+up
}

// loads sorts the pods into those that count, those that are not ready to, and those of which nothing is known.
func (s sample) loads(source autoscalingv2.ContainerResourceMetricSource) (measured, unready, missing load, err error) {
	for _, pod := range s.pods {
		if store.Ending(pod) {
			continue
		}
		one := load{pods: 1}
		if percent := source.Target.AverageUtilization; percent == nil {
			one.target = thousandths(*source.Target.AverageValue)
		} else if one.requested, err = requestOf(pod, source); err != nil {
			return measured, unready, missing, err
		} else {
			one.target = one.requested * float64(*percent) / 100
		}
		used, known := s.usage[pod.UID].of(source)
		switch {
		case pod.Status.Phase == v1.PodPending:
			unready.add(one)
		case !known:
			missing.add(one)
		case source.Name == v1.ResourceCPU && s.isWarmingUp(pod):
			unready.add(one)
		default:
			one.used = used
			measured.add(one)
		}
	}
	if measured.pods == 0 {
		err = fmt.Errorf("no ready pod has had its %s measured yet", source.Name)
	} else if measured.target == 0 {
		err = fmt.Errorf("the pods request no %s", source.Name)
	}
	return measured, unready, missing, err
}

func thousandths(amount resource.Quantity) float64 {
	return math.Round(amount.AsApproximateFloat64() * 1000)
}

func (u podUsage) of(source autoscalingv2.ContainerResourceMetricSource) (used float64, known bool) {
	for container, resources := range u {
		if source.Container == "" || source.Container == container {
			used, known = used+thousandths(resources[source.Name]), true
		}
	}
	return used, known
}

func requestOf(pod *v1.Pod, source autoscalingv2.ContainerResourceMetricSource) (sum float64, err error) {
	if whole := pod.Spec.Resources; source.Container == "" && whole != nil {
		if amount, ok := whole.Requests[source.Name]; ok {
			return thousandths(amount), nil
		}
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != v1.ContainerRestartPolicyAlways
	})
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		if source.Container != "" && source.Container != c.Name {
			continue
		}
		amount, ok := c.Resources.Requests[source.Name]
		if !ok {
			return 0, fmt.Errorf("missing request for %s in container %s of Pod %s", source.Name, c.Name, pod.Name)
		}
		sum += thousandths(amount)
	}
	return sum, nil
}

// isWarmingUp says that a pod's CPU may still be that of its start.
func (s sample) isWarmingUp(pod *v1.Pod) bool {
	i := slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady })
	if i < 0 || pod.Status.StartTime == nil {
		return true
	}
	started, ready, since := pod.Status.StartTime.Time, store.Holds(pod, v1.PodReady), pod.Status.Conditions[i].LastTransitionTime.Time
	if s.now.Sub(started) < cpuInitialization {
		return !ready || s.now.Sub(since) < period
	}
	return !ready && since.Sub(started) < initialReadiness
}

func statusOf(kind autoscalingv2.MetricSourceType, source autoscalingv2.ContainerResourceMetricSource, measured load) autoscalingv2.MetricStatus {
	average := int64(measured.used) / int64(measured.pods)
	current := autoscalingv2.MetricValueStatus{AverageValue: resource.NewMilliQuantity(average, resource.DecimalSI)}
	if source.Name == v1.ResourceMemory {
		const kibibyte = 1024
		current.AverageValue = resource.NewQuantity(average/1000/kibibyte*kibibyte, resource.BinarySI)
	}
	if source.Target.AverageUtilization != nil {
		current.AverageUtilization = new(int32(min(measured.used*100/measured.requested, math.MaxInt32)))
	}
	if source.Container == "" {
		return autoscalingv2.MetricStatus{Type: kind, Resource: &autoscalingv2.ResourceMetricStatus{Name: source.Name, Current: current}}
	}
	return autoscalingv2.MetricStatus{Type: kind, ContainerResource: &autoscalingv2.ContainerResourceMetricStatus{
		Name: source.Name, Container: source.Container, Current: current,
	}}
}
