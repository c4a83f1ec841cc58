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
	return slices.Contains(References(pod), Reference{kind, name})
}

// Reference names a ConfigMap, Secret or PersistentVolumeClaim of a pod's namespace.
type Reference struct{ Kind, Name string }

// References lists what a pod names, as often as it does.
func References(pod *v1.Pod) []Reference {
	var found references
	for _, secret := range pod.Spec.ImagePullSecrets {
		found.add("Secret", secret.Name)
	}
	for c := range containers(pod) {
		found.addEnvironment(c)
	}
	for _, volume := range pod.Spec.Volumes {
		found.addVolume(volume.VolumeSource)
	}
	return found
}

type references []Reference

func (r *references) add(kind, name string) {
	if name != "" {
		*r = append(*r, Reference{kind, name})
	}
}

func (r *references) addEnvironment(c *v1.Container) {
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			r.add("ConfigMap", from.ConfigMapRef.Name)
		}
		if from.SecretRef != nil {
			r.add("Secret", from.SecretRef.Name)
		}
	}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			r.add("ConfigMap", from.ConfigMapKeyRef.Name)
		case from.SecretKeyRef != nil:
			r.add("Secret", from.SecretKeyRef.Name)
		}
	}
}

func (r *references) addVolume(volume v1.VolumeSource) {
	switch {
	case volume.ConfigMap != nil:
		r.add("ConfigMap", volume.ConfigMap.Name)
	case volume.Secret != nil:
		r.add("Secret", volume.Secret.SecretName)
	case volume.PersistentVolumeClaim != nil:
		r.add("PersistentVolumeClaim", volume.PersistentVolumeClaim.ClaimName)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				r.add("ConfigMap", source.ConfigMap.Name)
			}
			if source.Secret != nil {
				r.add("Secret", source.Secret.Name)
			}
		}
	}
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
