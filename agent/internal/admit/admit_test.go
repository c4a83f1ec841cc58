package admit

import (
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/kinds"
)

const (
	podTemplate = "template: {metadata: {labels: {a: b, c: d}}, spec: {containers: [{name: c, image: i}]}}"
	workload    = "spec: {selector: {matchLabels: {a: b}}, " + podTemplate + "}"
	jobTemplate = "template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}"
	claimSpec   = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}"
)

var examples = map[string]string{
	"Pod":                   "spec: {activeDeadlineSeconds: 9, tolerations: [{key: a, operator: Exists}], containers: [{name: c, image: 'i:1'}]}",
	"ConfigMap":             "data: {a: b}",
	"Secret":                "stringData: {a: b}",
	"PersistentVolumeClaim": claimSpec,
	"PriorityClass":         "value: 1",
	"ResourceQuota":         "spec: {hard: {pods: 1}, scopes: [BestEffort, Terminating]}",
	"Service":               "spec: {clusterIP: 10.96.0.9, ports: [{port: 80}]}",
	"Deployment":            workload,
	"ReplicaSet":            workload,
	"DaemonSet":             workload,
	"StatefulSet":           workload,
	"ReplicationController": "spec: {selector: {a: b}, " + podTemplate + "}",
	"Job":                   "spec: {" + jobTemplate + "}",
	"CronJob":               "spec: {schedule: '@daily', jobTemplate: {spec: {" + jobTemplate + "}}}",
}

// example returns a kind's example after some merge patches, each the inside of a YAML mapping.
func example(t *testing.T, kind string, patches ...string) kinds.Object {
	t.Helper()
	merged := []byte(`{"metadata": {"namespace": "default", "name": "x"}}`)
	for _, text := range append([]string{examples[kind]}, patches...) {
		patch, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
		if err != nil {
			t.Fatal(err)
		}
		if merged, err = jsonpatch.MergePatch(merged, patch); err != nil {
			t.Fatal(err)
		}
	}
	object := kinds.Named(kind).New()
	if err := yaml.UnmarshalStrict(merged, object); err != nil {
		t.Fatal(err)
	}
	return object
}

func fieldsOf(errs field.ErrorList) string {
	var fields []string
	for _, err := range errs {
		fields = append(fields, err.Field)
	}
	return strings.Join(fields, " ")
}

func TestAnUpdateMayChangeWhatKubernetesLetsIt(t *testing.T) {
	const (
		selector  = "spec: {selector: {matchLabels: {c: d}}}"
		newImage  = "spec: {template: {spec: {containers: [{name: c, image: other}]}}}"
		placement = "spec: {template: {spec: {nodeSelector: {a: b}}}}"
		indexed   = "spec: {completionMode: Indexed, completions: 2, parallelism: 2}"
	)
	for _, c := range []struct{ kind, before, change, refused string }{
		{"Pod", "", "metadata: {labels: {a: b}}", ""},
		{"Pod", "", "metadata: {name: other}", "metadata.name"},
		{"Pod", "", "metadata: {namespace: other}", "metadata.namespace"},
		{"Pod", "", "spec: {containers: [{name: c, image: 'i:2'}]}", ""},
		{"Pod", "", "spec: {containers: [{name: c, image: 'i:1', args: [a]}]}", "spec"},
		{"Pod", "", "spec: {activeDeadlineSeconds: 8}", ""},
		{"Pod", "", "spec: {activeDeadlineSeconds: 10}", "spec.activeDeadlineSeconds"},
		{"Pod", "", "spec: {activeDeadlineSeconds: null}", "spec.activeDeadlineSeconds"},
		{"Pod", "", "spec: {tolerations: [{key: a, operator: Exists}, {key: b, operator: Exists}]}", ""},
		{"Pod", "", "spec: {tolerations: [{key: b, operator: Exists}]}", "spec.tolerations"},
		{"ConfigMap", "", "data: {a: c}, immutable: true", ""},
		{"ConfigMap", "immutable: true", "metadata: {labels: {a: b}}", ""},
		{"ConfigMap", "immutable: true", "immutable: false, data: {a: c}, binaryData: {b: YQ==}", "immutable data binaryData"},
		{"Secret", "", "stringData: {a: c}", ""},
		{"Secret", "", "type: example.com/other", "type"},
		{"Secret", "immutable: true", "immutable: null, stringData: {a: c}", "immutable data"},
		{"PersistentVolumeClaim", "", "spec: {storageClassName: a, resources: {requests: {storage: 3Gi}}}", ""},
		{"PersistentVolumeClaim", "", "spec: {resources: {requests: {storage: 1Gi}}}", "spec.resources.requests.storage"},
		{"PersistentVolumeClaim", "", "spec: {accessModes: [ReadWriteMany]}", "spec"},
		{"PersistentVolumeClaim", "spec: {storageClassName: a}", "spec: {storageClassName: b}", "spec"},
		{"PriorityClass", "", "globalDefault: true", ""},
		{"PriorityClass", "", "value: 2, preemptionPolicy: Never", "value preemptionPolicy"},
		{"ResourceQuota", "", "spec: {hard: {pods: 2}, scopes: [Terminating, BestEffort]}", ""},
		{"ResourceQuota", "", "spec: {scopes: [BestEffort]}", "spec.scopes"},
		{"Service", "", "spec: {clusterIP: null, type: NodePort}", ""},
		{"Service", "", "spec: {clusterIP: None}", "spec.clusterIP"},
		{"Service", "spec: {type: LoadBalancer}", "spec: {loadBalancerClass: a}", "spec.loadBalancerClass"},
		{"Deployment", "", newImage, ""},
		{"Deployment", "", selector, "spec.selector"},
		{"ReplicaSet", "", selector, "spec.selector"},
		{"DaemonSet", "", selector, "spec.selector"},
		{"ReplicationController", "", "spec: {selector: {c: d}}", ""},
		{"StatefulSet", "", newImage, ""},
		{"StatefulSet", "", selector, "spec.selector"},
		{"StatefulSet", "", "spec: {serviceName: a, podManagementPolicy: Parallel}", "spec.serviceName spec.podManagementPolicy"},
		{"StatefulSet", "", "spec: {volumeClaimTemplates: [{metadata: {name: d}, " + claimSpec + "}]}", "spec.volumeClaimTemplates"},
		{"Job", "", "spec: {suspend: true, backoffLimit: 1}", ""},
		{"Job", "", indexed, "spec.completionMode"},
		{"Job", "", "spec: {completions: 2}", "spec.completions"},
		{"Job", indexed, "spec: {completions: 3, parallelism: 3}", ""},
		{"Job", indexed, "spec: {completions: 3}", "spec.completions"},
		{"Job", indexed, "spec: {parallelism: 1}", ""},
		{"Job", "", placement, "spec.template"},
		{"Job", "spec: {suspend: true}", placement, ""},
		{"Job", "spec: {suspend: true}", newImage, "spec.template"},
		{"CronJob", "", "spec: {schedule: '@hourly', jobTemplate: {" + newImage + "}}", ""},
	} {
		old := example(t, c.kind, c.before)
		for _, valid := range []kinds.Object{old, example(t, c.kind, c.before, c.change)} {
			if errs, _ := Admit(nil, valid, Policy{}); len(errs) > 0 {
				t.Fatalf("%+v: as a new object: %v", c, errs)
			}
		}
		if errs, _ := Admit(old, example(t, c.kind, c.before, c.change), Policy{}); fieldsOf(errs) != c.refused {
			t.Errorf("%+v: got %v", c, errs)
		}
	}
}

func TestWhatOnlyAServerMaySetIsDropped(t *testing.T) {
	pod := example(t, "Pod", "metadata: {uid: u, resourceVersion: '7', finalizers: [a/b]}, status: {phase: Running}").(*v1.Pod)
	errs, warnings := FromFile(pod, Policy{})
	if len(errs) > 0 || fieldsOf(warnings) != "metadata.finalizers" {
		t.Errorf("errors %v, warnings %v", errs, warnings)
	}
	if pod.Kind != "Pod" || pod.UID != "" || pod.ResourceVersion != "" || pod.Finalizers != nil || pod.Status.Phase != "" {
		t.Errorf("admitted as %v", pod)
	}
}

func TestAKindThatOnlyReportsIsRefused(t *testing.T) {
	errs, _ := Admit(nil, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box"}}, Policy{})
	if len(errs) != 1 || kinds.Message(errs[0]) != "unsupported kind Node" {
		t.Errorf("got %v", errs)
	}
}
