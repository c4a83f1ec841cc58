package autoscale

import (
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
)

const (
	defaultDownWindow = 300 // seconds
	longestWindow     = time.Hour
)

// history is what an autoscaler has recommended and done within the longest window.
type history struct {
	recommended []record
	changes     []record // by how many replicas; negative is down
	warned      []autoscalingv2.HorizontalPodAutoscalerCondition
}

type record struct {
	at       time.Time
	replicas int32
}

func remember(records []record, next record) []record {
	old := func(r record) bool { return next.at.Sub(r.at) > longestWindow }
	return append(slices.DeleteFunc(slices.Clone(records), old), next)
}

// decision is the outcome of one sample.
type decision struct {
	replicas   int32
	why        string // if they differ from the sample's
	metrics    []autoscalingv2.MetricStatus
	conditions []autoscalingv2.HorizontalPodAutoscalerCondition // a later one replaces an earlier one of its type
	warnings   []autoscalingv2.HorizontalPodAutoscalerCondition // each is worth an event
	history    history
}

func (d *decision) set(kind autoscalingv2.HorizontalPodAutoscalerConditionType, holds bool, reason, message string) {
	status := v1.ConditionFalse
	if holds {
		status = v1.ConditionTrue
	}
	d.conditions = append(d.conditions, autoscalingv2.HorizontalPodAutoscalerCondition{Type: kind, Status: status, Reason: reason, Message: message})
}

// fail sets a condition to False, with an event.
func (d *decision) fail(kind autoscalingv2.HorizontalPodAutoscalerConditionType, reason string, err error) {
	d.set(kind, false, reason, err.Error())
	d.warnings = append(d.warnings, d.conditions[len(d.conditions)-1])
}

// decide is Kubernetes' algorithm, as a pure function.
func decide(spec *autoscalingv2.HorizontalPodAutoscalerSpec, s sample, past history) decision {
	if past.recommended == nil { // so a new autoscaler, or a new agent, takes no pod away before its window has passed
		past.recommended = []record{{s.now, s.replicas}}
	}
	d := decision{replicas: s.replicas, history: past}
	d.set(autoscalingv2.AbleToScale, true, "SucceededGetScale", "the workload's replicas are known")
	switch least, most := *spec.MinReplicas, kinds.MostReplicas(spec); {
	case s.replicas == 0:
		d.set(autoscalingv2.ScalingActive, false, "ScalingDisabled", "the workload has been scaled to zero")
	case s.replicas > most:
		d.replicas, d.why = most, "more replicas than maxReplicas"
	case s.replicas < least:
		d.replicas, d.why = least, "fewer replicas than minReplicas"
	default:
		if wanted, ok := d.recommend(spec, s); ok {
			d.limit(spec, s, d.stabilize(spec.Behavior, s, wanted))
		}
	}
	return d
}

// recommend takes the highest of the metrics' proposals. While a metric cannot be read, the others can only add pods.
func (d *decision) recommend(spec *autoscalingv2.HorizontalPodAutoscalerSpec, s sample) (wanted int32, ok bool) {
	var deciding v1.ResourceName
	for _, metric := range spec.Metrics {
		proposed, status, err := s.propose(metric, spec.Behavior)
		if d.metrics = append(d.metrics, status); err != nil {
			d.fail(autoscalingv2.ScalingActive, fmt.Sprintf("FailedGet%sMetric", metric.Type), err)
		} else if deciding == "" || proposed > wanted {
			source, _ := kinds.ResourceMetricOf(metric)
			wanted, deciding = proposed, source.Name
		}
	}
	if deciding == "" || len(d.warnings) > 0 && wanted <= s.replicas {
		return 0, false
	}
	if d.why = "all metrics below target"; wanted > s.replicas {
		d.why = fmt.Sprintf("%s above target", deciding)
	}
	d.set(autoscalingv2.ScalingActive, true, "ValidMetricFound", fmt.Sprintf("the replicas follow from the pods' %s", deciding))
	return wanted, true
}

// stabilize goes up only as far as all of the last window's recommendations agree, and likewise down.
func (d *decision) stabilize(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior, s sample, wanted int32) int32 {
	upWindow, downWindow := int32(0), int32(defaultDownWindow)
	if behavior != nil {
		upWindow, downWindow = *behavior.ScaleUp.StabilizationWindowSeconds, ptr.Deref(behavior.ScaleDown.StabilizationWindowSeconds, downWindow)
	}
	lowest, highest := wanted, wanted
	for _, r := range d.history.recommended {
		if r.isWithin(upWindow, s.now) {
			lowest = min(lowest, r.replicas)
		}
		if r.isWithin(downWindow, s.now) {
			highest = max(highest, r.replicas)
		}
	}
	d.history.recommended = remember(d.history.recommended, record{s.now, wanted})
	stable := min(max(s.replicas, lowest), highest)
	switch {
	case stable < wanted:
		d.set(autoscalingv2.AbleToScale, true, "ScaleUpStabilized", "recent recommendations were lower than the present one")
	case stable > wanted:
		d.set(autoscalingv2.AbleToScale, true, "ScaleDownStabilized", "recent recommendations were higher than the present one")
	default:
		d.set(autoscalingv2.AbleToScale, true, "ReadyForNewScale", "no recent recommendation stands against the present one")
	}
	return stable
}

func (r record) isWithin(seconds int32, now time.Time) bool {
	return now.Sub(r.at) < time.Duration(seconds)*time.Second
}

// limit holds the replicas to the autoscaler's range, and to the rate at which they may change.
func (d *decision) limit(spec *autoscalingv2.HorizontalPodAutoscalerSpec, s sample, wanted int32) {
	const leastStepUp = 4
	floor, ceiling := int32(0), max(2*s.replicas, leastStepUp)
	if spec.Behavior != nil {
		floor, ceiling = s.replicas-d.history.step(spec.Behavior.ScaleDown, s, -1), s.replicas+d.history.step(spec.Behavior.ScaleUp, s, 1)
	}
	least, most := *spec.MinReplicas, kinds.MostReplicas(spec)
	d.replicas = min(max(wanted, floor, least), ceiling, most)
	switch {
	case d.replicas == wanted:
		d.set(autoscalingv2.ScalingLimited, false, "DesiredWithinRange", "the wanted replicas are within the limits")
	case d.replicas < wanted && ceiling < most:
		d.set(autoscalingv2.ScalingLimited, true, "ScaleUpLimit", "the wanted replicas rise faster than is allowed")
	case d.replicas < wanted:
		d.set(autoscalingv2.ScalingLimited, true, "TooManyReplicas", "the wanted replicas are more than maxReplicas")
	case floor > least:
		d.set(autoscalingv2.ScalingLimited, true, "ScaleDownLimit", "the wanted replicas fall faster than is allowed")
	default:
		d.set(autoscalingv2.ScalingLimited, true, "TooFewReplicas", "the wanted replicas are fewer than minReplicas")
	}
}

// step is how many replicas the policies of one direction, 1 or -1, allow to be added or taken away now.
func (h history) step(rules *autoscalingv2.HPAScalingRules, s sample, direction float64) int32 {
	var steps []float64
	for _, policy := range rules.Policies {
		start := float64(s.replicas) // those at the beginning of the policy's period
		for _, change := range h.changes {
			if change.isWithin(policy.PeriodSeconds, s.now) {
				start -= float64(change.replicas)
			}
		}
		allowed := float64(policy.Value)
		if policy.Type == autoscalingv2.PercentScalingPolicy {
			allowed = math.Ceil(start * allowed / 100)
		}
		steps = append(steps, min(max(allowed-direction*(float64(s.replicas)-start), 0), math.MaxInt16))
	}
	switch *rules.SelectPolicy {
	case autoscalingv2.DisabledPolicySelect:
		return 0
	case autoscalingv2.MinChangePolicySelect:
		return int32(slices.Min(steps))
	default:
		return int32(slices.Max(steps))
	}
}
