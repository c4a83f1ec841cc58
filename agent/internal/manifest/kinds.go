package manifest

import (
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/store"
)

// kind is what minilet does with the objects of one kind: it takes them, skips them, or else refuses them.
type kind struct {
	apiVersion string
	skipped    bool

	// For a kind that is taken:
	goType      reflect.Type
	admit       func(*validator, store.Object) // applies the defaults, then validates
	validName   apivalidation.ValidateNameFunc // a DNS subdomain if nil
	clusterWide bool
}

func taken[T store.Object](k kind, admit func(*validator, T)) kind {
	k.goType = reflect.TypeFor[T]().Elem()
	k.admit = func(v *validator, object store.Object) { admit(v, object.(T)) }
	return k
}

func refused(apiVersion string) kind { return kind{apiVersion: apiVersion} }
func skipped(apiVersion string) kind { return kind{apiVersion: apiVersion, skipped: true} }

var kinds = map[string]kind{
	"Pod":                   taken(kind{apiVersion: "v1"}, (*validator).pod),
	"ConfigMap":             taken(kind{apiVersion: "v1"}, (*validator).configMap),
	"Secret":                taken(kind{apiVersion: "v1"}, (*validator).secret),
	"PersistentVolumeClaim": taken(kind{apiVersion: "v1"}, (*validator).claim),
	"Namespace": taken(kind{apiVersion: "v1", validName: apivalidation.NameIsDNSLabel, clusterWide: true},
		(*validator).namespace),

	"PriorityClass": taken(kind{apiVersion: "scheduling.k8s.io/v1", clusterWide: true}, (*validator).priorityClass),
	"LimitRange":    taken(kind{apiVersion: "v1"}, (*validator).limitRange),
	"ResourceQuota": taken(kind{apiVersion: "v1"}, (*validator).resourceQuota),

	"Service":               taken(kind{apiVersion: "v1", validName: apivalidation.NameIsDNS1035Label}, (*validator).service),
	"Deployment":            taken(kind{apiVersion: "apps/v1"}, (*validator).deployment),
	"ReplicaSet":            taken(kind{apiVersion: "apps/v1"}, (*validator).replicaSet),
	"ReplicationController": taken(kind{apiVersion: "v1"}, (*validator).replicationController),
	"DaemonSet":             taken(kind{apiVersion: "apps/v1"}, (*validator).daemonSet),
	"StatefulSet":           taken(kind{apiVersion: "apps/v1", validName: apivalidation.NameIsDNSLabel}, (*validator).statefulSet),
	"Job":                   taken(kind{apiVersion: "batch/v1"}, (*validator).job),
	"CronJob":               taken(kind{apiVersion: "batch/v1"}, (*validator).cronJob),

	"DeviceClass":           refused("resource.k8s.io/v1"),
	"EndpointSlice":         refused("discovery.k8s.io/v1"),
	"Endpoints":             refused("v1"),
	"Node":                  refused("v1"),
	"PersistentVolume":      refused("v1"),
	"ResourceClaim":         refused("resource.k8s.io/v1"),
	"ResourceClaimTemplate": refused("resource.k8s.io/v1"),

	"APIService":                       skipped("apiregistration.k8s.io/v1"),
	"CSIDriver":                        skipped("storage.k8s.io/v1"),
	"ClusterRole":                      skipped("rbac.authorization.k8s.io/v1"),
	"ClusterRoleBinding":               skipped("rbac.authorization.k8s.io/v1"),
	"CustomResourceDefinition":         skipped("apiextensions.k8s.io/v1"),
	"HorizontalPodAutoscaler":          skipped("autoscaling/v2"),
	"Ingress":                          skipped("networking.k8s.io/v1"),
	"IngressClass":                     skipped("networking.k8s.io/v1"),
	"Lease":                            skipped("coordination.k8s.io/v1"),
	"MutatingWebhookConfiguration":     skipped("admissionregistration.k8s.io/v1"),
	"NetworkPolicy":                    skipped("networking.k8s.io/v1"),
	"PodDisruptionBudget":              skipped("policy/v1"),
	"PodTemplate":                      skipped("v1"),
	"Role":                             skipped("rbac.authorization.k8s.io/v1"),
	"RoleBinding":                      skipped("rbac.authorization.k8s.io/v1"),
	"RuntimeClass":                     skipped("node.k8s.io/v1"),
	"ServiceAccount":                   skipped("v1"),
	"StorageClass":                     skipped("storage.k8s.io/v1"),
	"ValidatingAdmissionPolicy":        skipped("admissionregistration.k8s.io/v1"),
	"ValidatingAdmissionPolicyBinding": skipped("admissionregistration.k8s.io/v1"),
	"ValidatingWebhookConfiguration":   skipped("admissionregistration.k8s.io/v1"),
	"VolumeAttributesClass":            skipped("storage.k8s.io/v1"),
}

// classify finds the kind of a document. If that is not one to take, it says why and returns false.
func classify(f *findings, apiVersion, name string) (kind, bool) {
	versionPath, kindPath := field.NewPath("apiVersion"), field.NewPath("kind")
	k, known := kinds[name]
	group, _, _ := strings.Cut(apiVersion, "/")
	ownGroup, _, _ := strings.Cut(k.apiVersion, "/")
	switch {
	case !f.require(kindPath, name != ""):
	case known && apiVersion == "":
		f.fail(versionPath, "required; use %q", k.apiVersion)
	case !f.require(versionPath, apiVersion != ""):
	case strings.Contains(group, ".") && group != ownGroup && (!known || !strings.HasSuffix(group, ".k8s.io")):
		f.warn(kindPath, "%s of %s is skipped: it needs a cluster's controller", name, apiVersion)
	case !known:
		f.fail(kindPath, "unknown or unsupported kind %q%s", name, suggest(name, sortedKeys(kinds)))
	case strings.Contains(apiVersion, "beta"), strings.Contains(apiVersion, "alpha"):
		f.fail(versionPath, "%q is a removed API version for %s; use %q", apiVersion, name, k.apiVersion)
	case k.skipped:
		f.warn(kindPath, "%s is skipped: it has no effect without a cluster", name)
	case apiVersion != k.apiVersion:
		f.fail(versionPath, "%q has no kind %s; did you mean %q?", apiVersion, name, k.apiVersion)
	case k.admit == nil:
		f.fail(kindPath, "unsupported kind %s", name)
	default:
		return k, true
	}
	return kind{}, false
}

func (v *validator) namespace(namespace *v1.Namespace) {
	setLabel(namespace, v1.LabelMetadataName, namespace.Name)
	if slices.ContainsFunc(sortedKeys(namespace.Labels), isPodSecurityLabel) {
		v.warn(field.NewPath("metadata", "labels"), "Pod Security labels have no effect; set pod-security in minilet's configuration")
	}
}

func isPodSecurityLabel(key string) bool {
	return strings.HasPrefix(key, "pod-security.kubernetes.io/")
}

func setLabel(object store.Object, key, value string) {
	if object.GetLabels() == nil {
		object.SetLabels(map[string]string{})
	}
	object.GetLabels()[key] = value
}
