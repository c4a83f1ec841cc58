package kinds

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const localClaims = "every claim is a local directory"

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
		Plural:           "persistentvolumeclaims", ShortNames: []string{"pvc"},
		Namespaced: true, History: longHistory, Retained: true, Graceful: true, PrepareUpdate: prepareClaimUpdate,
	}, rules[*v1.PersistentVolumeClaim]{
		support: supportTable{
			"PersistentVolumeClaimSpec": {
				honoured("accessModes resources volumeName selector"),
				warned("storageClassName", localClaims).unless("", DefaultClassName),
				warned("volumeAttributesClassName", localClaims),
				unsupported("volumeMode", localClaims).when("Block"),
				unsupported("dataSource dataSourceRef", "a claim starts empty"),
			},
			"VolumeResourceRequirements": {honoured("requests"), warned("limits", "a claim's size is not enforced")},
		},
		validate:       (*Validator).claim,
		validateUpdate: (*Validator).claimUpdate,
		listing:        claimListing(),
	})
}

func (v *Validator) claim(claim *v1.PersistentVolumeClaim) { v.claimSpec(&claim.Spec, specPath) }

func (v *Validator) claimSpec(spec *v1.PersistentVolumeClaimSpec, path *field.Path) {
	setIfZero(&spec.VolumeMode, new(v1.PersistentVolumeFilesystem))
	roundUp(spec.Resources.Requests)
	roundUp(spec.Resources.Limits)

	oneOf(v, path.Child("volumeMode"), *spec.VolumeMode, v1.PersistentVolumeFilesystem, v1.PersistentVolumeBlock)
	v.require(path.Child("accessModes"), len(spec.AccessModes) > 0)
	for i, mode := range spec.AccessModes {
		path := path.Child("accessModes").Index(i)
		oneOf(v, path, mode, v1.ReadWriteOnce, v1.ReadOnlyMany, v1.ReadWriteMany, v1.ReadWriteOncePod)
		if mode == v1.ReadWriteOncePod && len(spec.AccessModes) > 1 {
			v.Fail(path, "ReadWriteOncePod cannot be combined with other modes")
		}
	}
	storagePath := path.Child("resources", "requests").Key("storage")
	if storage, ok := spec.Resources.Requests[v1.ResourceStorage]; v.require(storagePath, ok) && storage.Sign() <= 0 {
		v.Fail(storagePath, "must be greater than zero")
	}
	if class := spec.StorageClassName; class != nil && *class != "" {
		v.matches(path.Child("storageClassName"), *class, validation.IsDNS1123Subdomain)
	}
	if name := StaticBindingField(spec); name != "" {
		v.Warn(path.Child(name), "asks for an existing PersistentVolume, and minilet has none, so a new claim stays Pending; "+
			"use a hostPath for data that exists, or remove this field for an empty folder")
	}
}

func (v *Validator) ephemeralClaim(template *v1.PersistentVolumeClaimTemplate, path *field.Path) {
	if !v.require(path, template != nil) {
		return
	}
	if name := StaticBindingField(&template.Spec); name != "" {
		v.Fail(path.Child("spec", name), "unsupported: an ephemeral volume is a new folder, and never an existing PersistentVolume")
	} else {
		v.claimSpec(&template.Spec, path.Child("spec"))
	}
}

// StaticBindingField names the field by which a claim asks for a PersistentVolume that already exists, or is empty if
// the claim takes a new volume. Kubernetes provisions nothing for such a claim, and so it gets no new folder here.
func StaticBindingField(claim *v1.PersistentVolumeClaimSpec) string {
	switch selector := claim.Selector; {
	case claim.VolumeName != "":
		return "volumeName"
	case selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0:
		return "selector"
	case claim.StorageClassName != nil && *claim.StorageClassName == "":
		return "storageClassName"
	}
	return ""
}

// prepareClaimUpdate takes out the default class, which is only shown, so that sending a claim back is no change.
func prepareClaimUpdate(declared, served, edited Object) *field.Error {
	if declared.(*v1.PersistentVolumeClaim).Spec.StorageClassName == nil {
		dropIfSame(&edited.(*v1.PersistentVolumeClaim).Spec.StorageClassName, served.(*v1.PersistentVolumeClaim).Spec.StorageClassName)
	}
	return nil
}

func (v *Validator) claimUpdate(old, updated *v1.PersistentVolumeClaim) {
	// A claim that names no volume or class may be given one.
	allowed := old.Spec
	setIfZero(&allowed.VolumeName, updated.Spec.VolumeName)
	setIfZero(&allowed.StorageClassName, updated.Spec.StorageClassName)
	allowed.Resources.Requests, allowed.VolumeAttributesClassName = updated.Spec.Resources.Requests, updated.Spec.VolumeAttributesClassName
	if !equality.Semantic.DeepEqual(allowed, updated.Spec) {
		v.forbid(specPath, "only a claim's resources.requests and volumeAttributesClassName may change")
	}
	if updated.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) < 0 {
		v.forbid(specPath.Child("resources", "requests", "storage"), "may not be lowered")
	}
}

func claimListing() listing[*v1.PersistentVolumeClaim] {
	type claim = *v1.PersistentVolumeClaim
	return listing[claim]{
		columns: []column[claim]{
			nameColumn[claim](),
			{"Status", always, claimStatus},
			{"Volume", always, func(c claim) string { return c.Spec.VolumeName }},
			{"Capacity", always, claimCapacity},
			{"Access Modes", always, claimAccessModes},
			{"StorageClass", always, func(c claim) string { return valueOr(c.Spec.StorageClassName, "") }},
			{"VolumeAttributesClass", always, func(c claim) string { return valueOr(c.Spec.VolumeAttributesClassName, unset) }},
			ageColumn[claim](),
			{"VolumeMode", wide, func(c claim) string { return valueOr(c.Spec.VolumeMode, unset) }},
		},
	}
}

func claimStatus(c *v1.PersistentVolumeClaim) string {
	if c.DeletionTimestamp != nil {
		return "Terminating"
	}
	return string(c.Status.Phase)
}

func claimCapacity(c *v1.PersistentVolumeClaim) string {
	if capacity, ok := c.Status.Capacity[v1.ResourceStorage]; ok {
		return capacity.String()
	}
	return ""
}

func claimAccessModes(c *v1.PersistentVolumeClaim) string {
	abbreviations := map[v1.PersistentVolumeAccessMode]string{
		v1.ReadWriteOnce: "RWO", v1.ReadOnlyMany: "ROX", v1.ReadWriteMany: "RWX", v1.ReadWriteOncePod: "RWOP",
	}
	var modes []string
	for _, mode := range c.Status.AccessModes {
		modes = append(modes, abbreviations[mode])
	}
	return strings.Join(modes, ",")
}
