//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// runPodAndJob leaves web.yaml running and once.yaml finished, and returns a check that neither has been disturbed.
func runPodAndJob(t *testing.T, n *node.Node) (expectUndisturbed func(after string)) {
	web := n.ApplyPod("web", waiter)
	applyJob(n, "once", "backoffLimit: 0", v1.RestartPolicyNever, "exit=0")
	pod, job := web.Await(node.Ready), awaitJobCondition(n, "once", batchv1.JobComplete)
	return func(after string) {
		t.Helper()
		now := node.Get[batchv1.Job](n, "/apis/batch/v1/namespaces/default/jobs/once")
		if now.UID != job.UID || web.Get().UID != pod.UID || len(web.Timeline()) != 1 || len(n.Pod("once").Timeline()) != 2 {
			t.Fatalf("after %s:\n%v%v", after, web.Timeline(), n.Pod("once").Timeline())
		}
	}
}

// outlastAnyGap sees an object come and go, by which time whatever went before it has been removed too.
func outlastAnyGap(n *node.Node) {
	for _, want := range []bool{true, false} {
		if want {
			n.Apply("marker.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: marker, namespace: marker}}")
		} else {
			n.Remove("marker.yaml")
		}
		node.Await(n, "/api/v1/namespaces/marker/configmaps", "the marker", func(all []*v1.ConfigMap) bool {
			return slices.ContainsFunc(all, func(c *v1.ConfigMap) bool { return c.Name == "marker" }) == want
		})
	}
}

func TestGapsInTheDirectoryRestartAndRerunNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		expectUndisturbed := runPodAndJob(t, n)
		for _, script := range []string{
			`cp * ../ && rm * && sleep 1 && cp ../web.yaml ../once.yaml .`,
			`: >once.yaml; while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line" >>once.yaml; sleep 0.2; done <../once.yaml`,
			`printf -- '---\n# Source: chart\n' >once.yaml`,
			`rm web.yaml && { cat ../web.yaml; echo 'typo: 1'; } >renamed.yaml`,
			`rm renamed.yaml && cp ../web.yaml ../once.yaml . && git init -q && git config user.name test && git config user.email test@example.com &&
				for v in 1 2; do
					for i in $(seq 1000); do echo "{apiVersion: v1, kind: Secret, metadata: {name: s$i}, stringData: {v: v$v}}" >s$i.yaml; done
					[ $v = 1 ] || mv once.yaml z.yaml
					git add . && git commit -qm $v
				done && git checkout -q HEAD~ && git checkout -q -`,
		} {
			shell := exec.Command("sh", "-c", script)
			shell.Dir = n.Manifests
			if output, err := shell.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", script, err, output)
			}
			outlastAnyGap(n)
			expectUndisturbed(script)
		}
	})
}

func TestUnmountedManifestsStayInForce(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		disk := n.Dir + "/disk"
		must(t, os.Mkdir(disk, 0o755))
		mount := func() { must(t, unix.Mount(disk, n.Manifests, "", unix.MS_BIND, "")) }
		unmount := func() { must(t, unix.Unmount(n.Manifests, unix.MNT_DETACH)) }
		mount()
		stage := func(name, manifest string) { n.WriteFile("disk/"+name, manifest) }
		stage("web.yaml", n.Pod("web").Manifest(waiter))
		stage("once.yaml", fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: %s}}", podTemplate(n, "once", "restartPolicy: Never,", "")))
		n.Pod("web").Await(node.Ready)
		awaitJobCondition(n, "once", batchv1.JobComplete)

		unmount()
		n.AwaitEvent(".", "InvalidManifest", "is its disk mounted?")
		n.KillAgent()
		n.StartAgent()
		n.AwaitEvent(".", "InvalidManifest", "is its disk mounted?")
		stage("late.yaml", n.Pod("late").Manifest(waiter))
		mount()
		n.Pod("late").Await(node.Ready)
		must(t, os.Remove(disk+"/late.yaml"))
		n.Pod("late").AwaitGone()
		if web, once := n.Pod("web").Timeline(), n.Pod("once").Timeline(); len(web) != 1 || len(once) != 2 {
			t.Errorf("disturbed:\n%v%v", web, once)
		}

		unmount()
		n.WriteFile("manifests/.empty", "")
		n.Pod("web").AwaitGone()
	})
}

func TestStricterPodSecurityStopsNothingAndAdmitsNothingNew(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		expectUndisturbed := runPodAndJob(t, n)
		n.ApplyPod("again", waiter).Await(node.Ready)
		restart := func(level string) {
			n.StopAgent()
			n.Flags = []string{"--pod-security=" + level}
			n.StartAgent()
			outlastAnyGap(n)
			expectUndisturbed("a start with " + level)
		}
		restart("restricted")
		if page := n.Minilet("describe", "pod", "web"); !strings.Contains(page, "violates the restricted") {
			t.Errorf("no warning in:\n%s", page)
		}
		n.Minilet("delete", "pod", "again")
		n.Pod("again").Await(node.Condition{What: "refused", Holds: func(pod *v1.Pod) bool { return pod.Status.Reason == "PodSecurity" }})
		restart("privileged")
		n.Pod("again").Await(node.Ready)
	})
}

func TestRenderedChartRunsInItsFoldersNamespaceWithoutItsDeleteHook(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		hook := func(name, events string) string {
			return fmt.Sprintf("\n--- {apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %q}}, spec: {template: %s}}",
				name, events, podTemplate(n, name, "restartPolicy: Never,", "envFrom: [{configMapRef: {name: config}}],"))
		}
		n.Apply("namespace=nvr/chart.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: config, namespace: nvr}}"+
			hook("wipe", "pre-delete")+hook("migrate", "post-install,post-upgrade"))
		n.Minilet("wait", "-n", "nvr", "job/migrate", "--for=condition=Complete", "--timeout=90s")
		n.AwaitEvent("namespace=nvr/chart.yaml", "ManifestWarning", `Helm hook for "pre-delete"`)
		if jobs := n.Minilet("get", "jobs", "-A", "-o", "name"); jobs != "job.batch/migrate\n" {
			t.Errorf("the Jobs are:\n%s", jobs)
		}
	})
}
