package admit

import (
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// CheckBound names the fields of a cluster's pod that this node cannot honour or does not allow. The API server has
// validated the rest.
func CheckBound(pod *v1.Pod, policy Policy) error {
	var v kinds.Validator
	v.BoundPod(pod)
	return policy.checkPod(&v, pod)
}

// CheckAllowed holds an admitted pod to the policy, which may have become stricter since.
func (p Policy) CheckAllowed(pod *v1.Pod) error { return p.checkPod(&kinds.Validator{}, pod) }

// checkPod adds the policy's errors to those that v has, and joins them all in one.
func (p Policy) checkPod(v *kinds.Validator, pod *v1.Pod) error {
	pods, _ := kinds.PodsIn(pod)
	p.checkSpec(v, pods.Spec, pods.Path)
	p.checkSecurityStandard(v, pods, nil)
	if len(v.Errors) == 0 {
		return nil
	}
	var faults []string
	for _, err := range v.Errors {
		faults = append(faults, err.Field+": "+kinds.Message(err))
	}
	slices.Sort(faults)
	return errors.New(strings.Join(faults, "; "))
}
