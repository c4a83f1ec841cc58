package runtime

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
)

// setUser takes the user and the group from the container, else from the pod, else from the image.
func (p *specPlan) setUser(spec *specs.Spec) error {
	own, pod := p.security(), p.podSecurity()
	user, group, _ := strings.Cut(p.launch.Image.config.User, ":")
	runAsUser := cmp.Or(own.RunAsUser, pod.RunAsUser)
	if runAsUser != nil {
		user, group = strconv.FormatInt(*runAsUser, 10), ""
	}
	if runAsGroup := cmp.Or(own.RunAsGroup, pod.RunAsGroup); runAsGroup != nil {
		group = strconv.FormatInt(*runAsGroup, 10)
	}
	user = cmp.Or(user, "0")
	if valueOf(cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot)) {
		if err := verifyNonRoot(user, runAsUser != nil); err != nil {
			return err
		}
	}
	resolved, err := p.accounts.resolve(user, group)
	if err != nil {
		return configErrorf("image %s: %w", p.launch.Image.Name, err)
	}
	if valueOf(pod.SupplementalGroupsPolicy) == v1.SupplementalGroupsPolicyStrict {
		resolved.AdditionalGids = nil
	}
	groups := append(resolved.AdditionalGids, resolved.GID)
	if pod.FSGroup != nil {
		groups = append(groups, uint32(*pod.FSGroup))
	}
	for _, gid := range pod.SupplementalGroups {
		groups = append(groups, uint32(gid))
	}
	slices.Sort(groups)
	spec.Process.User = specs.User{UID: resolved.UID, GID: resolved.GID, AdditionalGids: slices.Compact(groups)}
	return nil
}

// verifyNonRoot trusts only a number, as the kubelet does.
func verifyNonRoot(user string, fromSpec bool) error {
	uid, numeric := parseID(user)
	switch {
	case !numeric:
		return configErrorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root: set runAsUser", user)
	case uid == 0 && fromSpec:
		return configErrorf("container has runAsNonRoot and runAsUser 0: set another runAsUser")
	case uid == 0:
		return configErrorf("container has runAsNonRoot and image will run as root: set runAsUser")
	}
	return nil
}
