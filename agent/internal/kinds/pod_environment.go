package kinds

import (
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// The fields that the downward API offers, besides single labels and annotations.
var (
	envFields = []string{
		"metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName",
		"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs",
	}
	volumeFields = []string{"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels", "metadata.annotations"}
)

func (v *Validator) environment(c *v1.Container, path *field.Path) {
	seen := map[string]bool{}
	for i, env := range c.Env {
		path := path.Child("env").Index(i)
		v.matches(path.Child("name"), env.Name, validation.IsRelaxedEnvVarName)
		if seen[env.Name] {
			v.Warn(path.Child("name"), "%q is set twice, and the last value wins", env.Name)
		}
		seen[env.Name] = true
		if env.ValueFrom != nil {
			if env.Value != "" {
				v.Fail(path.Child("valueFrom"), "cannot be combined with value")
			}
			v.envSource(env.ValueFrom, path.Child("valueFrom"))
		}
	}
	for i, from := range c.EnvFrom {
		path := path.Child("envFrom").Index(i)
		v.optional(path.Child("prefix"), from.Prefix, validation.IsRelaxedEnvVarName)
		v.exactlyOne(path, "configMapRef and secretRef", from.ConfigMapRef != nil, from.SecretRef != nil)
		if from.ConfigMapRef != nil {
			v.matches(path.Child("configMapRef", "name"), from.ConfigMapRef.Name, validation.IsDNS1123Subdomain)
		}
		if from.SecretRef != nil {
			v.matches(path.Child("secretRef", "name"), from.SecretRef.Name, validation.IsDNS1123Subdomain)
		}
	}
}

func (v *Validator) envSource(from *v1.EnvVarSource, path *field.Path) {
	v.exactlyOne(path, "fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef",
		from.FieldRef != nil, from.ResourceFieldRef != nil, from.ConfigMapKeyRef != nil, from.SecretKeyRef != nil, from.FileKeyRef != nil)
	keyRef := func(path *field.Path, name, key string) {
		v.matches(path.Child("name"), name, validation.IsDNS1123Subdomain)
		v.matches(path.Child("key"), key, validation.IsConfigMapKey)
	}
	switch {
	case from.FieldRef != nil:
		v.fieldRef(from.FieldRef, path.Child("fieldRef"), envFields)
	case from.ResourceFieldRef != nil:
		v.resourceFieldRef(from.ResourceFieldRef, path.Child("resourceFieldRef"))
	case from.ConfigMapKeyRef != nil:
		keyRef(path.Child("configMapKeyRef"), from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key)
	case from.SecretKeyRef != nil:
		keyRef(path.Child("secretKeyRef"), from.SecretKeyRef.Name, from.SecretKeyRef.Key)
	}
}

var subscriptedField = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.*)'\]$`)

func (v *Validator) fieldRef(ref *v1.ObjectFieldSelector, path *field.Path, offered []string) {
	oneOf(v, path.Child("apiVersion"), ref.APIVersion, "v1")
	path = path.Child("fieldPath")
	if ref.FieldPath == "spec.host" { // its name before Kubernetes 1.0
		ref.FieldPath = "spec.nodeName"
	}
	switch match := subscriptedField.FindStringSubmatch(ref.FieldPath); {
	case match == nil:
		oneOf(v, path, ref.FieldPath, offered...)
	case match[1] == "annotations":
		v.matches(path, strings.ToLower(match[2]), validation.IsQualifiedName)
	default:
		v.matches(path, match[2], validation.IsQualifiedName)
	}
}

func (v *Validator) resourceFieldRef(ref *v1.ResourceFieldSelector, path *field.Path) {
	if side, name, _ := strings.Cut(ref.Resource, "."); side != "limits" && side != "requests" || !isHugePages(v1.ResourceName(name)) {
		oneOf(v, path.Child("resource"), ref.Resource,
			"limits.cpu", "limits.memory", "limits.ephemeral-storage", "requests.cpu", "requests.memory", "requests.ephemeral-storage")
	}
	divisors := []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	if strings.HasSuffix(ref.Resource, ".cpu") {
		divisors = []string{"1m", "1"}
	}
	if !ref.Divisor.IsZero() {
		oneOf(v, path.Child("divisor"), ref.Divisor.String(), divisors...)
	}
}
