package podenv

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// NeedsPodIP reports whether a container's environment cannot be resolved until the pod has its address.
func NeedsPodIP(c *v1.Container) bool {
	return slices.ContainsFunc(c.Env, func(variable v1.EnvVar) bool {
		if variable.ValueFrom == nil || variable.ValueFrom.FieldRef == nil {
			return false
		}
		path := variable.ValueFrom.FieldRef.FieldPath
		return path == "status.podIP" || path == "status.podIPs"
	})
}

// Refers reports whether a pod names this ConfigMap, Secret or PersistentVolumeClaim of its own namespace.
func Refers(pod *v1.Pod, kind, name string) bool {
	switch kind {
	case "ConfigMap":
		return refersToConfigMap(pod, name)
	case "Secret":
		return refersToSecret(pod, name)
	case "PersistentVolumeClaim":
		return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == name
		})
	}
	return false
}

func refersToConfigMap(pod *v1.Pod, name string) bool {
	return matcher{
		envFrom:    func(s v1.EnvFromSource) bool { return s.ConfigMapRef != nil && s.ConfigMapRef.Name == name },
		env:        func(s *v1.EnvVarSource) bool { return s.ConfigMapKeyRef != nil && s.ConfigMapKeyRef.Name == name },
		volume:     func(v v1.Volume) bool { return v.ConfigMap != nil && v.ConfigMap.Name == name },
		projection: func(p v1.VolumeProjection) bool { return p.ConfigMap != nil && p.ConfigMap.Name == name },
	}.matches(pod)
}

func refersToSecret(pod *v1.Pod, name string) bool {
	return slices.Contains(pod.Spec.ImagePullSecrets, v1.LocalObjectReference{Name: name}) || matcher{
		envFrom:    func(s v1.EnvFromSource) bool { return s.SecretRef != nil && s.SecretRef.Name == name },
		env:        func(s *v1.EnvVarSource) bool { return s.SecretKeyRef != nil && s.SecretKeyRef.Name == name },
		volume:     func(v v1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == name },
		projection: func(p v1.VolumeProjection) bool { return p.Secret != nil && p.Secret.Name == name },
	}.matches(pod)
}

// A matcher has a test for each place where a pod can name a ConfigMap or a Secret.
type matcher struct {
	envFrom    func(v1.EnvFromSource) bool
	env        func(*v1.EnvVarSource) bool
	volume     func(v1.Volume) bool
	projection func(v1.VolumeProjection) bool
}

func (m matcher) matches(pod *v1.Pod) bool {
	for c := range containers(pod) {
		if slices.ContainsFunc(c.EnvFrom, m.envFrom) ||
			slices.ContainsFunc(c.Env, func(v v1.EnvVar) bool { return v.ValueFrom != nil && m.env(v.ValueFrom) }) {
			return true
		}
	}
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return m.volume(v) || v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, m.projection)
	})
}

func containers(pod *v1.Pod) iter.Seq[*v1.Container] {
	return func(yield func(*v1.Container) bool) {
		for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}
