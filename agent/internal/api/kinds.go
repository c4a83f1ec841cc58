package api

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// inAll is the category of what `get all` lists.
var inAll = []string{"all"}

// kinds is all that the API serves. Routes, discovery, selectors, watches and tables follow from an entry here, and
// the CLI learns of it by discovery.
func kinds(cfg Config) catalog {
	s := cfg.Store
	return catalog{
		podKind(s.Pods, cfg.Node, cfg.Log),
		eventKind(s.Events),
		namespaceKind(s.Namespaces),
		nodeKind(s.Nodes, cfg.Node),
		configMapKind(s.ConfigMaps),
		claimKind(s.Claims, cfg.Node),
		replicationControllerKind(s.ReplicationControllers),
		serviceKind(s.Services),
		limitRangeKind(s.LimitRanges),
		resourceQuotaKind(s.ResourceQuotas),
		daemonSetKind(s.DaemonSets),
		deploymentKind(s.Deployments),
		replicaSetKind(s.ReplicaSets),
		statefulSetKind(s.StatefulSets),
		cronJobKind(s.CronJobs),
		jobKind(s.Jobs),
		endpointSliceKind(s.EndpointSlices),
		priorityClassKind(s.PriorityClasses),
		manifestKind(s.Manifests),
		resourceMetrics{s, cfg.Node},
	}
}

func eventKind(table *store.Table[*v1.Event]) servedKind {
	type event = *v1.Event
	return &kind[event]{
		table: table, plural: "events", shortNames: []string{"ev"}, namespaced: true,
		fields: map[string]func(event) string{
			"involvedObject.apiVersion":      func(e event) string { return e.InvolvedObject.APIVersion },
			"involvedObject.kind":            func(e event) string { return e.InvolvedObject.Kind },
			"involvedObject.namespace":       func(e event) string { return e.InvolvedObject.Namespace },
			"involvedObject.name":            func(e event) string { return e.InvolvedObject.Name },
			"involvedObject.uid":             func(e event) string { return string(e.InvolvedObject.UID) },
			"involvedObject.resourceVersion": func(e event) string { return e.InvolvedObject.ResourceVersion },
			"involvedObject.fieldPath":       func(e event) string { return e.InvolvedObject.FieldPath },
			"reason":                         func(e event) string { return e.Reason },
			"reportingComponent":             func(e event) string { return e.ReportingController },
			"source":                         func(e event) string { return e.Source.Component },
			"type":                           func(e event) string { return e.Type },
		},
		columns: []column[event]{
			{"Last Seen", always, func(e event) string { return age(e.LastTimestamp) }},
			{"Type", always, func(e event) string { return e.Type }},
			{"Reason", always, func(e event) string { return e.Reason }},
			{"Object", always, func(e event) string { return strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name }},
			{"Subobject", wide, func(e event) string { return e.InvolvedObject.FieldPath }},
			{"Source", wide, func(e event) string { return e.Source.Component + ", " + e.Source.Host }},
			{"Message", always, func(e event) string { return strings.TrimSpace(e.Message) }},
			{"First Seen", wide, func(e event) string { return age(e.FirstTimestamp) }},
			{"Count", wide, func(e event) string { return strconv.Itoa(int(e.Count)) }},
			{"Name", wide, event.GetName},
		},
	}
}

func namespaceKind(table *store.Table[*v1.Namespace]) servedKind {
	type namespace = *v1.Namespace
	phase := func(n namespace) string { return string(cmp.Or(n.Status.Phase, v1.NamespaceActive)) }
	return &kind[namespace]{
		table: table, plural: "namespaces", shortNames: []string{"ns"},
		fields:  map[string]func(namespace) string{"status.phase": phase},
		columns: []column[namespace]{nameColumn[namespace](), {"Status", always, phase}, ageColumn[namespace]()},
	}
}

func nodeKind(table *store.Table[*v1.Node], editor Node) servedKind {
	type node = *v1.Node
	return &kind[node]{
		table: table, plural: "nodes", shortNames: []string{"no"},
		update: nodeEditor{table, editor}.serve,
		fields: map[string]func(node) string{
			"spec.unschedulable": func(n node) string { return strconv.FormatBool(n.Spec.Unschedulable) },
		},
		columns: []column[node]{
			nameColumn[node](),
			{"Status", always, nodeStatus},
			{"Roles", always, nodeRoles},
			ageColumn[node](),
			{"Version", always, func(n node) string { return n.Status.NodeInfo.KubeletVersion }},
			{"Internal-IP", wide, nodeAddress(v1.NodeInternalIP)},
			{"External-IP", wide, nodeAddress(v1.NodeExternalIP)},
			{"OS-Image", wide, func(n node) string { return cmp.Or(n.Status.NodeInfo.OSImage, unknown) }},
			{"Kernel-Version", wide, func(n node) string { return cmp.Or(n.Status.NodeInfo.KernelVersion, unknown) }},
			{"Container-Runtime", wide, func(n node) string { return cmp.Or(n.Status.NodeInfo.ContainerRuntimeVersion, unknown) }},
		},
	}
}

func nodeStatus(n *v1.Node) string {
	status := "Unknown"
	for _, c := range n.Status.Conditions {
		switch {
		case c.Type == v1.NodeReady && c.Status == v1.ConditionTrue:
			status = "Ready"
		case c.Type == v1.NodeReady:
			status = "NotReady"
		}
	}
	if n.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func nodeRoles(n *v1.Node) string {
	var roles []string
	for _, label := range slices.Sorted(maps.Keys(n.Labels)) {
		if role, ok := strings.CutPrefix(label, "node-role.kubernetes.io/"); ok {
			roles = append(roles, role)
		}
	}
	return cmp.Or(strings.Join(roles, ","), none)
}

func nodeAddress(addressType v1.NodeAddressType) func(*v1.Node) string {
	return func(n *v1.Node) string {
		for _, a := range n.Status.Addresses {
			if a.Type == addressType {
				return a.Address
			}
		}
		return none
	}
}

func configMapKind(table *store.Table[*v1.ConfigMap]) servedKind {
	type configMap = *v1.ConfigMap
	return &kind[configMap]{
		table: table, plural: "configmaps", shortNames: []string{"cm"}, namespaced: true,
		columns: []column[configMap]{
			nameColumn[configMap](),
			{"Data", always, func(c configMap) string { return strconv.Itoa(len(c.Data) + len(c.BinaryData)) }},
			ageColumn[configMap](),
		},
	}
}

func claimKind(table *store.Table[*v1.PersistentVolumeClaim], node Node) servedKind {
	type claim = *v1.PersistentVolumeClaim
	return &kind[claim]{
		table: table, plural: "persistentvolumeclaims", shortNames: []string{"pvc"}, namespaced: true,
		delete: func(c claim, _ *int64) error { return node.DeleteClaim(c.Namespace, c.Name) },
		columns: []column[claim]{
			nameColumn[claim](),
			{"Status", always, func(c claim) string { return string(c.Status.Phase) }},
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

func manifestKind(table *store.Table[*store.Manifest]) servedKind {
	type manifest = *store.Manifest
	state := func(m manifest) string { return string(m.Status.State) }
	return &kind[manifest]{
		table: table, plural: "manifests", namedByPath: true,
		fields: map[string]func(manifest) string{"status.state": state},
		notes:  manifestProblems,
		columns: []column[manifest]{
			nameColumn[manifest](),
			{"State", always, state},
			{"Objects", always, func(m manifest) string { return strconv.Itoa(len(m.Status.Objects)) }},
			{"Errors", always, func(m manifest) string { return strconv.Itoa(len(m.Status.Errors)) }},
			{"Warnings", always, func(m manifest) string { return strconv.Itoa(len(m.Status.Warnings)) }},
			ageColumn[manifest](),
			{"In Force", wide, func(m manifest) string { return abridge(m.Status.Objects, ", ", none) }},
		},
	}
}

func manifestProblems(m *store.Manifest) []metav1.TableRowCondition {
	var problems []metav1.TableRowCondition
	for _, message := range m.Status.Errors {
		problems = append(problems, metav1.TableRowCondition{Type: "Error", Status: metav1.ConditionTrue, Message: message})
	}
	for _, message := range m.Status.Warnings {
		problems = append(problems, metav1.TableRowCondition{Type: "Warning", Status: metav1.ConditionTrue, Message: message})
	}
	return problems
}
