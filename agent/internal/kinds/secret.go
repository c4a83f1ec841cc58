package kinds

import (
	"encoding/json"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// NoLastingToken is said of every Secret that asks for an account's token.
const NoLastingToken = "a token that never ends is not issued; use `kubectl create token` or `minilet kubeconfig --service-account`"

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Secret"),
		Plural:           "secrets",
		Namespaced:       true, History: longHistory,
	}, rules[*v1.Secret]{
		support: supportTable{
			"Secret": {honoured("apiVersion kind metadata data stringData type immutable")},
		},
		validate:       (*Validator).secret,
		validateUpdate: (*Validator).secretUpdate,
		inFile:         (*Validator).secretInFile,
		listing:        secretListing(),
	})
}

func (v *Validator) secretInFile(secret *v1.Secret) {
	v.immutableInFile(secret.Immutable)
	// This annotation, on an exported Secret, repeats the values. Only kubectl apply needs it.
	delete(secret.Annotations, v1.LastAppliedConfigAnnotation)
}

func (v *Validator) secret(secret *v1.Secret) {
	setIfZero(&secret.Type, v1.SecretTypeOpaque)
	if secret.Data == nil && len(secret.StringData) > 0 {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil

	path := field.NewPath("data")
	v.dataSize(path, dataKeys(v, path, secret.Data))
	has := func(key string) bool { _, ok := secret.Data[key]; return ok }
	needJSON := func(key string) {
		var config map[string]json.RawMessage
		if v.require(path.Key(key), has(key)) && json.Unmarshal(secret.Data[key], &config) != nil {
			v.Fail(path.Key(key), "must hold a JSON object")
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
		v.require(field.NewPath("metadata", "annotations").Key(v1.ServiceAccountNameKey), secret.Annotations[v1.ServiceAccountNameKey] != "")
		v.Warn(field.NewPath("type"), "has no effect: %s", NoLastingToken)
	default:
	}
}

func (v *Validator) secretUpdate(old, updated *v1.Secret) {
	immutable(v, field.NewPath("type"), old.Type, updated.Type)
	if isTrue(old.Immutable) {
		frozen(v, field.NewPath("immutable"), old.Immutable, updated.Immutable)
		frozen(v, field.NewPath("data"), old.Data, updated.Data)
	}
}

func secretListing() listing[*v1.Secret] {
	type secret = *v1.Secret
	typeOf := func(s secret) string { return string(s.Type) }
	return listing[secret]{
		fields: map[string]func(secret) string{"type": typeOf},
		columns: []column[secret]{
			nameColumn[secret](),
			{"Type", always, typeOf},
			{"Data", always, func(s secret) string { return strconv.Itoa(len(s.Data)) }},
			ageColumn[secret](),
		},
	}
}
