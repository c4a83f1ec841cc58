package kinds

import (
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("ConfigMap"),
		Plural:           "configmaps", ShortNames: []string{"cm"},
		Namespaced: true, History: longHistory,
	}, rules[*v1.ConfigMap]{
		support: supportTable{
			"ConfigMap": {honoured("apiVersion kind metadata data binaryData immutable")},
		},
		validate:       (*Validator).configMap,
		validateUpdate: (*Validator).configMapUpdate,
		inFile:         func(v *Validator, c *v1.ConfigMap) { v.immutableInFile(c.Immutable) },
		listing:        configMapListing(),
	})
}

func (v *Validator) configMap(configMap *v1.ConfigMap) {
	data, binaryData := field.NewPath("data"), field.NewPath("binaryData")
	v.dataSize(data, dataKeys(v, data, configMap.Data)+dataKeys(v, binaryData, configMap.BinaryData))
	for key := range configMap.BinaryData {
		if _, ok := configMap.Data[key]; ok {
			v.Fail(binaryData.Key(key), "this key is also under data")
		}
	}
}

func (v *Validator) immutableInFile(immutable *bool) {
	if isTrue(immutable) {
		v.Warn(field.NewPath("immutable"), "has no effect: an edit of the file takes effect all the same")
	}
}

// dataKeys validates the keys of a ConfigMap or Secret, and returns the size of the values.
func dataKeys[T string | []byte](v *Validator, path *field.Path, data map[string]T) (size int) {
	for _, key := range sortedKeys(data) {
		v.matches(path.Key(key), key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	return size
}

func (v *Validator) dataSize(path *field.Path, size int) {
	if size > v1.MaxSecretSize {
		v.failAs(field.ErrorTypeTooLong, path, "holds %d bytes, and the limit is %d", size, v1.MaxSecretSize)
	}
}

func (v *Validator) configMapUpdate(old, updated *v1.ConfigMap) {
	if isTrue(old.Immutable) {
		frozen(v, field.NewPath("immutable"), old.Immutable, updated.Immutable)
		frozen(v, field.NewPath("data"), old.Data, updated.Data)
		frozen(v, field.NewPath("binaryData"), old.BinaryData, updated.BinaryData)
	}
}

func configMapListing() listing[*v1.ConfigMap] {
	type configMap = *v1.ConfigMap
	return listing[configMap]{
		columns: []column[configMap]{
			nameColumn[configMap](),
			{"Data", always, func(c configMap) string { return strconv.Itoa(len(c.Data) + len(c.BinaryData)) }},
			ageColumn[configMap](),
		},
	}
}
