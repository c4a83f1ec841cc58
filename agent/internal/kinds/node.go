package kinds

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Node"),
		Plural:           "nodes", ShortNames: []string{"no"},
		History: bulkyHistory, ServedAsRun: true,
	}, rules[*v1.Node]{
		listing: nodeListing(),
	})
}

func nodeListing() listing[*v1.Node] {
	type node = *v1.Node
	return listing[node]{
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
