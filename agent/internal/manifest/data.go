package manifest

import (
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (v *validator) configMap(configMap *v1.ConfigMap) {
	data, binaryData := field.NewPath("data"), field.NewPath("binaryData")
	v.dataSize(data, dataKeys(v, data, configMap.Data)+dataKeys(v, binaryData, configMap.BinaryData))
	for key := range configMap.BinaryData {
		if _, ok := configMap.Data[key]; ok {
			v.fail(binaryData.Key(key), "this key is also under data")
		}
	}
}

func (v *validator) secret(secret *v1.Secret) {
	setIfZero(&secret.Type, v1.SecretTypeOpaque)
	if secret.Data == nil && len(secret.StringData) > 0 {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
	// This annotation, on an exported Secret, repeats the values where descriptions would print them.
	delete(secret.Annotations, v1.LastAppliedConfigAnnotation)

	path := field.NewPath("data")
	v.dataSize(path, dataKeys(v, path, secret.Data))
	has := func(key string) bool { _, ok := secret.Data[key]; return ok }
	needJSON := func(key string) {
		var config map[string]json.RawMessage
		if v.require(path.Key(key), has(key)) && json.Unmarshal(secret.Data[key], &config) != nil {
			v.fail(path.Key(key), "must hold a JSON object")
		}
	}
	switch secret.Type {
	case v1.SecretTypeDockercfg:
		needJSON(v1.DockerConfigKey)
	case v1.SecretTypeDockerConfigJson:
		needJSON(v1.DockerConfigJsonKey)
	case v1.SecretTypeBasicAuth:
		v.require(path.Key(v1.BasicAuthUsernameKey), has(v1.BasicAuthUsernameKey) || has(v1.BasicAuthPasswordKey))
	case v1.SecretTypeSSHAuth:
		v.require(path.Key(v1.SSHAuthPrivateKey), len(secret.Data[v1.SSHAuthPrivateKey]) > 0)
	case v1.SecretTypeTLS:
		v.require(path.Key(v1.TLSCertKey), has(v1.TLSCertKey))
		v.require(path.Key(v1.TLSPrivateKeyKey), has(v1.TLSPrivateKeyKey))
	case v1.SecretTypeServiceAccountToken:
		v.fail(field.NewPath("type"), "unsupported: service account tokens come from a cluster")
	default:
	}
}

// dataKeys validates the keys of a ConfigMap or Secret, and returns the size of the values.
func dataKeys[T string | []byte](v *validator, path *field.Path, data map[string]T) (size int) {
	for _, key := range sortedKeys(data) {
		v.conform(path.Key(key), key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	return size
}

func (v *validator) dataSize(path *field.Path, size int) {
	if size > v1.MaxSecretSize {
		v.fail(path, "holds %d bytes, and the limit is %d", size, v1.MaxSecretSize)
	}
}

func (v *validator) claim(claim *v1.PersistentVolumeClaim) { v.claimSpec(&claim.Spec, specPath) }

func (v *validator) claimSpec(spec *v1.PersistentVolumeClaimSpec, path *field.Path) {
	setIfZero(&spec.VolumeMode, new(v1.PersistentVolumeFilesystem))
	roundUp(spec.Resources.Requests)
	roundUp(spec.Resources.Limits)

	oneOf(v.findings, path.Child("volumeMode"), *spec.VolumeMode, v1.PersistentVolumeFilesystem, v1.PersistentVolumeBlock)
	v.require(path.Child("accessModes"), len(spec.AccessModes) > 0)
	for i, mode := range spec.AccessModes {
		path := path.Child("accessModes").Index(i)
		oneOf(v.findings, path, mode, v1.ReadWriteOnce, v1.ReadOnlyMany, v1.ReadWriteMany, v1.ReadWriteOncePod)
		if mode == v1.ReadWriteOncePod && len(spec.AccessModes) > 1 {
			v.fail(path, "ReadWriteOncePod cannot be combined with other modes")
		}
	}
	storagePath := path.Child("resources", "requests").Key("storage")
	if storage, ok := spec.Resources.Requests[v1.ResourceStorage]; v.require(storagePath, ok) && storage.Sign() <= 0 {
		v.fail(storagePath, "must be greater than zero")
	}
	if class := spec.StorageClassName; class != nil && *class != "" {
		v.conform(path.Child("storageClassName"), *class, validation.IsDNS1123Subdomain)
	}
}
