package manifest

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/pkg/cap"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/component-helpers/node/util/sysctl"
	standards "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
)

// safeSysctls are the ones that the kubelet allows by default.
var safeSysctls = []string{
	"kernel.shm_rmid_forced",
	"net.ipv4.ip_local_port_range",
	"net.ipv4.ip_local_reserved_ports",
	"net.ipv4.ip_unprivileged_port_start",
	"net.ipv4.ping_group_range",
	"net.ipv4.tcp_fin_timeout",
	"net.ipv4.tcp_keepalive_intvl",
	"net.ipv4.tcp_keepalive_probes",
	"net.ipv4.tcp_keepalive_time",
	"net.ipv4.tcp_notsent_lowat",
	"net.ipv4.tcp_rmem",
	"net.ipv4.tcp_slow_start_after_idle",
	"net.ipv4.tcp_syncookies",
	"net.ipv4.tcp_wmem",
}

var sysctlName = regexp.MustCompile(`^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$`)

func (o Options) validate() error {
	if o.PodSecurity != "" {
		if _, err := standards.ParseLevel(o.PodSecurity); err != nil {
			return fmt.Errorf("pod-security: %w", err)
		}
	}
	for _, pattern := range o.AllowedUnsafeSysctls {
		if namespace, _, _ := sysctl.GetNamespace(pattern); namespace == sysctl.UnknownNamespace {
			return fmt.Errorf("allowed-unsafe-sysctls: %q belongs to no namespace of a pod, so it would change the host", pattern)
		}
	}
	return nil
}

func (o Options) allowsSysctl(name string) bool {
	return slices.ContainsFunc(slices.Concat(safeSysctls, o.AllowedUnsafeSysctls), func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(sysctl.NormalizeName(pattern), "*")
		return name == prefix || isPrefix && strings.HasPrefix(name, prefix)
	})
}

func (v *validator) podSecurityContext(spec *v1.PodSpec, path *field.Path) {
	if spec.HostPID && isTrue(spec.ShareProcessNamespace) {
		v.fail(path.Child("shareProcessNamespace"), "cannot be combined with hostPID")
	}
	if class := spec.RuntimeClassName; class != nil && *class != "" && !slices.Contains(v.opts.RuntimeClasses, *class) {
		v.fail(path.Child("runtimeClassName"), "unsupported: runtime-classes in minilet's configuration does not map %q%s",
			*class, suggest(*class, v.opts.RuntimeClasses))
	}
	context, path := spec.SecurityContext, path.Child("securityContext")
	v.id(context.RunAsUser, path.Child("runAsUser"))
	v.id(context.RunAsGroup, path.Child("runAsGroup"))
	v.id(context.FSGroup, path.Child("fsGroup"))
	for i, group := range context.SupplementalGroups {
		v.id(&group, path.Child("supplementalGroups").Index(i))
	}
	oneOfIfSet(v.findings, path.Child("supplementalGroupsPolicy"), context.SupplementalGroupsPolicy,
		v1.SupplementalGroupsPolicyMerge, v1.SupplementalGroupsPolicyStrict)
	oneOfIfSet(v.findings, path.Child("fsGroupChangePolicy"), context.FSGroupChangePolicy,
		v1.FSGroupChangeAlways, v1.FSGroupChangeOnRootMismatch)
	oneOfIfSet(v.findings, path.Child("seLinuxChangePolicy"), context.SELinuxChangePolicy,
		v1.SELinuxChangePolicyRecursive, v1.SELinuxChangePolicyMountOption)
	v.profiles(context.SeccompProfile, context.AppArmorProfile, path)
	v.sysctls(spec, path.Child("sysctls"))
}

func (v *validator) id(id *int64, path *field.Path) { within(v.findings, path, id, 0, math.MaxInt32) }

func (v *validator) sysctls(spec *v1.PodSpec, path *field.Path) {
	seen := map[string]bool{}
	for i, setting := range spec.SecurityContext.Sysctls {
		path, name := path.Index(i).Child("name"), sysctl.NormalizeName(setting.Name)
		v.unique(path, name, seen)
		switch namespace, _, _ := sysctl.GetNamespace(name); {
		case !v.require(path, name != ""):
		case !sysctlName.MatchString(setting.Name):
			v.fail(path, "%q is not the name of a sysctl", setting.Name)
		case namespace == sysctl.UnknownNamespace:
			v.fail(path, "unsupported: %s belongs to no namespace of a pod; set it on the host", name)
		case namespace == sysctl.NetNamespace && spec.HostNetwork:
			v.fail(path, "%s cannot be combined with hostNetwork", name)
		case namespace == sysctl.IPCNamespace && spec.HostIPC:
			v.fail(path, "%s cannot be combined with hostIPC", name)
		case !v.opts.allowsSysctl(name):
			v.fail(path, "unsupported: %s is unsafe; add it to allowed-unsafe-sysctls in minilet's configuration", name)
		}
	}
}

func (v *validator) securityContext(context *v1.SecurityContext, path *field.Path) {
	if context == nil {
		return
	}
	v.id(context.RunAsUser, path.Child("runAsUser"))
	v.id(context.RunAsGroup, path.Child("runAsGroup"))
	oneOfIfSet(v.findings, path.Child("procMount"), context.ProcMount, v1.DefaultProcMount, v1.UnmaskedProcMount)
	v.profiles(context.SeccompProfile, context.AppArmorProfile, path)
	if context.Capabilities != nil {
		v.capabilities(context.Capabilities.Add, path.Child("capabilities", "add"))
		v.capabilities(context.Capabilities.Drop, path.Child("capabilities", "drop"))
	}
	if escalate := context.AllowPrivilegeEscalation; escalate != nil && !*escalate {
		if isTrue(context.Privileged) || context.Capabilities != nil && slices.Contains(context.Capabilities.Add, "CAP_SYS_ADMIN") {
			v.fail(path.Child("allowPrivilegeEscalation"), "cannot be false in a container that is privileged or adds CAP_SYS_ADMIN")
		}
	}
}

// capabilities only warns, because the API server accepts any name.
func (v *validator) capabilities(names []v1.Capability, path *field.Path) {
	known := []string{"ALL"}
	for _, name := range cap.Known() {
		known = append(known, strings.TrimPrefix(name, "CAP_"))
	}
	for i, written := range names {
		if name := strings.TrimPrefix(strings.ToUpper(string(written)), "CAP_"); !slices.Contains(known, name) {
			v.warn(path.Index(i), "there is no capability %q, so the container will not start%s", written, suggest(name, known))
		}
	}
}

func (v *validator) profiles(seccomp *v1.SeccompProfile, appArmor *v1.AppArmorProfile, path *field.Path) {
	profile := func(path *field.Path, kind string, local *string, test func(string) []string) {
		oneOf(v.findings, path.Child("type"), kind, "RuntimeDefault", "Localhost", "Unconfined")
		switch path := path.Child("localhostProfile"); {
		case kind != "Localhost" && local != nil:
			v.fail(path, "needs type: Localhost")
		case kind == "Localhost" && v.require(path, local != nil):
			v.conform(path, *local, test)
		}
	}
	if seccomp != nil {
		profile(path.Child("seccompProfile"), string(seccomp.Type), seccomp.LocalhostProfile, isDescending)
	}
	if appArmor != nil {
		profile(path.Child("appArmorProfile"), string(appArmor.Type), appArmor.LocalhostProfile, isUnpadded)
	}
}

func isUnpadded(value string) []string {
	if value != strings.TrimSpace(value) {
		return []string{"must not begin or end with white space"}
	}
	return nil
}

// securityAnnotations deals with the annotations that came before the profile fields. As the API server does, it turns
// AppArmor's into fields, and warns that seccomp's no longer work.
func (v *validator) securityAnnotations(template *v1.PodTemplateSpec, path *field.Path) {
	containers := map[string]*v1.Container{}
	for _, c := range allContainers(&template.Spec, nil) {
		containers[c.Name] = c
	}
	for _, key := range sortedKeys(template.Annotations) {
		path := path.Key(key)
		if key == v1.SeccompPodAnnotationKey || strings.HasPrefix(key, v1.SeccompContainerAnnotationKeyPrefix) {
			v.warn(path, "has no effect; use securityContext.seccompProfile")
		}
		name, ok := strings.CutPrefix(key, v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix)
		if !ok {
			continue
		}
		c, profile := containers[name], parseAppArmor(template.Annotations[key])
		switch {
		case c == nil:
			v.fail(path, "the pod has no container %q", name)
		case profile == nil:
			v.fail(path, "must be runtime/default, unconfined or localhost/PROFILE")
		default:
			setIfZero(&c.SecurityContext, &v1.SecurityContext{})
			if setIfZero(&c.SecurityContext.AppArmorProfile, profile); c.SecurityContext.AppArmorProfile.String() != profile.String() {
				v.fail(path, "differs from the container's securityContext.appArmorProfile")
			}
		}
	}
}

func parseAppArmor(value string) *v1.AppArmorProfile {
	switch local, isLocal := strings.CutPrefix(value, v1.DeprecatedAppArmorBetaProfileNamePrefix); {
	case isLocal:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeLocalhost, LocalhostProfile: &local}
	case value == v1.DeprecatedAppArmorBetaProfileRuntimeDefault, value == "":
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeRuntimeDefault}
	case value == v1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}
	}
	return nil
}

var standardsEvaluator = sync.OnceValues(func() (policy.Evaluator, error) {
	return policy.NewEvaluator(policy.DefaultChecks(), nil)
})

func (v *validator) podSecurityStandard(template *v1.PodTemplateSpec, path *field.Path) {
	level := standards.Level(v.opts.PodSecurity)
	if level == "" || level == standards.LevelPrivileged {
		return
	}
	evaluator, err := standardsEvaluator()
	if err != nil {
		v.fail(path, "cannot be checked against the Pod Security Standards: %v", err)
		return
	}
	latest := standards.LevelVersion{Level: level, Version: standards.LatestVersion()}
	for _, result := range evaluator.EvaluatePod(latest, &template.ObjectMeta, &template.Spec) {
		if !result.Allowed {
			v.fail(path, "violates the %s Pod Security Standard: %s (%s)", level, result.ForbiddenReason, result.ForbiddenDetail)
		}
	}
}
