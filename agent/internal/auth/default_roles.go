package auth

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// The default roles are Kubernetes', less those of a cluster's own components. They name resources that minilet does not
// serve, so that whoever holds one may hand out a chart's roles, which name them too.

const (
	read  = "get list watch"
	write = "create update patch delete deletecollection"
	core  = ""

	aggregateTo = rbacv1.GroupName + "/aggregate-to-"

	// What "edit" may change, and "view" may read.
	coreWorkloads = "pods replicationcontrollers replicationcontrollers/scale services persistentvolumeclaims configmaps serviceaccounts"
	appsWorkloads = "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets statefulsets/scale"
	oldWorkloads  = "daemonsets deployments deployments/scale replicasets replicasets/scale replicationcontrollers/scale ingresses networkpolicies"
	// What gives away a namespace's secrets, even to a reader.
	sensitive = "secrets pods/attach pods/exec pods/portforward pods/proxy services/proxy"
	health    = "/healthz /livez /readyz"
)

func allow(verbs, group, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources)}
}

func allowPaths(verbs, paths string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(paths)}
}

func everything() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{allow("*", "*", "*"), allowPaths("*", "*")}
}

func viewRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow(read, core, coreWorkloads+" endpoints events namespaces limitranges resourcequotas bindings pods/log"),
		allow(read, core, "pods/status replicationcontrollers/status services/status persistentvolumeclaims/status namespaces/status resourcequotas/status"),
		allow(read, "apps", appsWorkloads+" controllerrevisions daemonsets/status deployments/status replicasets/status statefulsets/status"),
		allow(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
		allow(read, "batch", "cronjobs cronjobs/status jobs jobs/status"),
		allow(read, "discovery.k8s.io", "endpointslices"),
		allow(read, "events.k8s.io", "events"),
		allow(read, "extensions", oldWorkloads+" daemonsets/status deployments/status replicasets/status ingresses/status"),
		allow(read, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
		allow(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
		allow(read, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"),
	}
}

// editRules leave out Endpoints and EndpointSlices, with which a Service could be aimed at another namespace's pods.
func editRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow(read+" "+write, core, sensitive),
		allow(write, core, coreWorkloads+" events"),
		allow("create", core, "pods/eviction serviceaccounts/token"),
		allow("impersonate", core, "serviceaccounts"),
		allow(write, "apps", appsWorkloads+" deployments/rollback"),
		allow(write, "autoscaling", "horizontalpodautoscalers"),
		allow(write, "batch", "cronjobs jobs"),
		allow(read+" "+write, "coordination.k8s.io", "leases"),
		allow(write, "events.k8s.io", "events"),
		allow(write, "extensions", oldWorkloads+" deployments/rollback"),
		allow(write, "networking.k8s.io", "ingresses networkpolicies"),
		allow(write, "policy", "poddisruptionbudgets"),
		allow(write, "resource.k8s.io", "resourceclaims resourceclaimtemplates"),
	}
}

// defaultRoles makes the roles and bindings that every node has.
func defaultRoles() []store.Object {
	configMap := allow(read, core, "configmaps")
	configMap.ResourceNames = []string{"extension-apiserver-authentication"}
	reader := &rbacv1.Role{ObjectMeta: defaultMeta("extension-apiserver-authentication-reader", ""), Rules: []rbacv1.PolicyRule{configMap}}
	reader.Namespace = metav1.NamespaceSystem

	return slices.Concat(
		[]store.Object{
			aggregated("admin", ""), aggregated("edit", "admin"), aggregated("view", "edit"),
			clusterRole("system:aggregate-to-admin", "admin",
				allow(read+" "+write, rbacv1.GroupName, "roles rolebindings"), allow("create", "authorization.k8s.io", "localsubjectaccessreviews")),
			clusterRole("system:aggregate-to-edit", "edit", editRules()...),
			clusterRole("system:aggregate-to-view", "view", viewRules()...),
			// In a cluster, metrics-server brings this one.
			clusterRole("system:aggregated-metrics-reader", "view", allow(read, "metrics.k8s.io", "nodes pods")),
			clusterRole("system:auth-delegator", "",
				allow("create", "authentication.k8s.io", "tokenreviews"), allow("create", "authorization.k8s.io", "subjectaccessreviews")),
			reader,
		},
		boundRole("cluster-admin", groupMasters, everything()...),
		boundRole("system:discovery", groupAuthenticated, allowPaths("get", health+" /version /version/ /api /api/* /apis /apis/* /openapi /openapi/*")),
		boundRole("system:basic-user", groupAuthenticated,
			allow("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
			allow("create", "authentication.k8s.io", "selfsubjectreviews")),
		boundRole("system:public-info-viewer", groupAuthenticated, allowPaths("get", health+" /version /version/")),
		boundRole("system:monitoring", "system:monitoring",
			allowPaths("get", health+" /healthz/* /livez/* /readyz/* /metrics /metrics/slis /flagz /statusz"), allow("get", core, "nodes/metrics")),
	)
}

// defaultMeta is that of a role whose rules also go into the role partOf, unless that is "".
func defaultMeta(name, partOf string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"}}
	if partOf != "" {
		meta.Labels[aggregateTo+partOf] = "true"
	}
	return meta
}

func clusterRole(name, partOf string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: defaultMeta(name, partOf), Rules: rules}
}

func aggregated(name, partOf string) *rbacv1.ClusterRole {
	role := clusterRole(name, partOf)
	role.AggregationRule = &rbacv1.AggregationRule{
		ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateTo + name: "true"}}},
	}
	return role
}

// boundRole is a role, and a binding of the same name that gives it to a group.
func boundRole(name, group string, rules ...rbacv1.PolicyRule) []store.Object {
	return []store.Object{clusterRole(name, "", rules...), &rbacv1.ClusterRoleBinding{
		ObjectMeta: defaultMeta(name, ""),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}},
	}}
}
