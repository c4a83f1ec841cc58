package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// resourceMetrics serves metrics.k8s.io, which `top` reads. Nothing is measured until somebody asks.
type resourceMetrics struct {
	store *store.Store
	node  Node
}

func (resourceMetrics) groupVersion() schema.GroupVersion { return metricsv1beta1.SchemeGroupVersion }

func (resourceMetrics) resources() []metav1.APIResource {
	verbs := metav1.Verbs{"get", "list"}
	return []metav1.APIResource{
		{Name: "nodes", Kind: "NodeMetrics", Verbs: verbs},
		{Name: "pods", Kind: "PodMetrics", Verbs: verbs, Namespaced: true},
	}
}

func (m resourceMetrics) route(mux *http.ServeMux) {
	root := "GET " + pathOf(m.groupVersion())
	nodes := serveMetrics(m.node, newKind(m.store, nil, kinds.For[*v1.Node](), actions{}), "NodeMetrics", nodeMetrics)
	pods := serveMetrics(m.node, newKind(m.store, nil, kinds.For[*v1.Pod](), actions{}), "PodMetrics", podMetrics)
	mux.Handle(root+"/nodes", nodes)
	mux.Handle(root+"/nodes/{name}", nodes)
	mux.Handle(root+"/pods", pods)
	mux.Handle(root+"/namespaces/{namespace}/pods", pods)
	mux.Handle(root+"/namespaces/{namespace}/pods/{name}", pods)
}

// serveMetrics answers with the metrics of one object, or of those that the request selects.
func serveMetrics[M store.Object](node Node, subject *kind, kindName string, measured func(*statsv1alpha1.Summary) map[types.NamespacedName]M) handler {
	group := metricsv1beta1.SchemeGroupVersion
	return func(w http.ResponseWriter, r *http.Request) error {
		q, err := subject.parseQuery(r)
		if err != nil {
			return err
		}
		if q.Watch {
			return apierrors.NewMethodNotSupported(metricsv1beta1.Resource(subject.Plural), "watch")
		}
		summary, err := node.Usage(r.Context())
		if err != nil {
			return err
		}
		all, name := measured(summary), r.PathValue("name")
		objects, _ := q.snapshot()
		items := []M{}
		for _, object := range objects {
			metrics, ok := all[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}]
			if ok && (name == "" || name == object.GetName()) {
				metrics.GetObjectKind().SetGroupVersionKind(group.WithKind(kindName))
				metrics.SetCreationTimestamp(metav1.Now())
				metrics.SetLabels(object.GetLabels())
				items = append(items, metrics)
			}
		}
		switch {
		case name == "":
			respond(w, http.StatusOK, list[M]{TypeMeta: metav1.TypeMeta{APIVersion: group.String(), Kind: kindName + "List"}, Items: items})
		case len(items) == 0:
			return apierrors.NewNotFound(metricsv1beta1.Resource(subject.Plural), name)
		default:
			respond(w, http.StatusOK, items[0])
		}
		return nil
	}
}

func nodeMetrics(summary *statsv1alpha1.Summary) map[types.NamespacedName]*metricsv1beta1.NodeMetrics {
	node := summary.Node
	return map[types.NamespacedName]*metricsv1beta1.NodeMetrics{
		{Name: node.NodeName}: {ObjectMeta: metav1.ObjectMeta{Name: node.NodeName}, Timestamp: metav1.Now(), Usage: usageOf(node.CPU, node.Memory)},
	}
}

// podMetrics leaves out the pods in which nothing runs.
func podMetrics(summary *statsv1alpha1.Summary) map[types.NamespacedName]*metricsv1beta1.PodMetrics {
	all := map[types.NamespacedName]*metricsv1beta1.PodMetrics{}
	for _, pod := range summary.Pods {
		metrics := &metricsv1beta1.PodMetrics{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.PodRef.Namespace, Name: pod.PodRef.Name}, Timestamp: metav1.Now(),
		}
		for _, c := range pod.Containers {
			metrics.Containers = append(metrics.Containers, metricsv1beta1.ContainerMetrics{Name: c.Name, Usage: usageOf(c.CPU, c.Memory)})
		}
		if len(metrics.Containers) > 0 {
			all[types.NamespacedName{Namespace: metrics.Namespace, Name: metrics.Name}] = metrics
		}
	}
	return all
}

func usageOf(cpu *statsv1alpha1.CPUStats, memory *statsv1alpha1.MemoryStats) v1.ResourceList {
	usage := v1.ResourceList{}
	if cpu != nil {
		usage[v1.ResourceCPU] = *resource.NewScaledQuantity(int64(ptr.Deref(cpu.UsageNanoCores, 0)), resource.Nano)
	}
	if memory != nil {
		usage[v1.ResourceMemory] = *resource.NewQuantity(int64(ptr.Deref(memory.WorkingSetBytes, 0)), resource.BinarySI)
	}
	return usage
}
