//go:build privileged

package faults

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/minilet/minilet/test/internal/node"
)

const (
	deviceResource = "example.com/radio"
	jobIndexes     = 2
	ownUsers       = "hostUsers: false, "
)

// running is a script for a container that calls itself WHAT@ID, where WHAT is what it finds that it has, and ID is new each run.
func running(what, steps string) string {
	return "read id </proc/sys/kernel/random/uuid; exec /testapp " + what + "@$id " + steps
}

// serverSteps keep a server a moment past SIGTERM, in which a successor that comes too early shows.
const serverSteps = "linger=100ms wait"

// A scarcity is a resource of which a pod gets one to itself.
type scarcity struct {
	prefix, what, limits, podFields string
	capacity                        int
}

var (
	radio     = &scarcity{"radio-", "radio-$RADIO", deviceResource + ": 1", "", 2}
	pinnedCPU = &scarcity{"cpu-", "cpu-`grep Cpus_allowed_list /proc/self/status | cut -f2`", "cpu: 1, memory: 64Mi", ownUsers, 1}
)

// offerRadios is for a node that has not started yet. Major 60 is set aside for experiments, and has no driver.
func offerRadios(t *testing.T, n *node.Node) {
	spec := "cdiVersion: 0.5.0\nkind: " + deviceResource + "\ndevices:\n"
	for i := range radio.capacity {
		path := fmt.Sprint(n.RunDir, "-radio", i)
		must(t, unix.Mknod(path, unix.S_IFCHR|0o644, int(unix.Mkdev(60, uint32(i)))))
		spec += fmt.Sprintf("- {name: r%d, containerEdits: {env: [RADIO=%[1]d], deviceNodes: [{path: /dev/radio, hostPath: %s}]}}\n", i, path)
	}
	n.WriteFile("cdi/radio.yaml", spec)
	n.Flags = append(n.Flags, "--cdi-spec-dirs="+n.Dir+"/cdi")
}

// offerOneCPU is for a node that has not started yet.
func offerOneCPU(t *testing.T, n *node.Node) (cpu int) {
	all := cpusOf(os.Getpid())
	if all.Size() < 2 {
		t.Fatal("this campaign needs two CPUs")
	}
	cpu = all.List()[1]
	n.Flags = append(n.Flags, "--cpu-manager-policy=static", "--reserved-cpus="+all.Difference(cpuset.New(cpu)).String())
	return cpu
}

// cpusOf is empty for a process that has ended.
func cpusOf(pid int) cpuset.CPUSet {
	var cpus []int
	if process, err := procfs.NewProc(pid); err == nil {
		status, _ := process.NewStatus()
		for _, cpu := range status.CpusAllowedList {
			cpus = append(cpus, int(cpu))
		}
	}
	return cpuset.New(cpus...)
}

// workloads changes every kind of workload through the API, and remembers what must follow.
type workloads struct {
	api    api
	killer *killer
	cpu    int // the one that can be pinned

	changes                   int
	replicas                  int
	setVersion, daemonVersion int
	holders                   map[string]*scarcity // by pod
	jobs                      map[string]int       // how many exits may have been lost before each was made
	sized                     *node.Pod
	mebibytes, sizedLostShims int
	jobsDone, cronRuns        int
}

func TestKillsAmidWorkloads(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		offerRadios(t, n)
		cpu := offerOneCPU(t, n)
		n.StartAgent()
		k := &killer{t: t, n: n, random: seeded(t), victims: commonVictims}
		w := &workloads{api: newNamespace(t, n, "shop"), killer: k, cpu: cpu, holders: map[string]*scarcity{}, jobs: map[string]int{}}
		k.shimLost = func(pods []v1.Pod) {
			if slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.Name == w.sized.Name }) {
				w.sizedLostShims++
			}
		}
		w.begin()
		k.campaign(setting(t, "KILLS")/2, w.change, func(v victim) {
			w.servers()
			k.strike(v)
		}, w.settle)
		w.api.removeNamespace()
		k.pause()
		k.strike(theAgent)
		clearAndExpectNoLeak(t, n)
		t.Logf("checked: in %d runs, no two containers had one name of a StatefulSet or DaemonSet, one device or one pinned CPU", w.expectNoOverlap())
		t.Logf("checked: claims kept their data, %d Jobs ran no index more often than they counted, and none of %d scheduled times ran twice", w.jobsDone, w.cronRuns)
		t.Log("checked: an autoscaler's bounds came into force, and no two user namespaces had the same IDs")
		t.Log("checked: each resize reached the kernel with no restart, and no ephemeral container ran twice")
	}, node.Stopped)
}

func (w *workloads) begin() {
	w.sized, w.mebibytes = w.api.n.Pod(w.api.namespace+"/sized"), 64
	w.api.apply(podKind, w.sized.Name, w.api.podSpec(running("sized", serverSteps), "resources: {limits: {memory: 64Mi}}"))
	w.api.apply(cronJobKind, "cron", "schedule: '@every 2s', concurrencyPolicy: Forbid, jobTemplate: {spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, "+
		w.api.podSpec(running("$JOB", ""), `env: [{name: JOB, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}}]`)+"}}}}")
	w.changeStatefulSet()
	w.changeDaemonSet()
	w.sized.Await(node.Ready)
}

func (w *workloads) change() {
	changes := []func(){
		w.changeStatefulSet, w.changeDaemonSet, w.addJob, w.resize, w.debug,
		func() { w.api.remove(podKind, fmt.Sprint("db-", w.killer.random.IntN(w.replicas))) },
		func() { w.replaceHolder(radio) }, func() { w.replaceHolder(pinnedCPU) },
	}
	for range 2 {
		w.changes++
		changes[w.killer.random.IntN(len(changes))]()
	}
}

// changeStatefulSet scales it, at times through an autoscaler, or rolls it out. Each run leaves its ID in its claim before it shows on the timeline.
func (w *workloads) changeStatefulSet() {
	if w.replicas = 1 + w.killer.random.IntN(2); w.killer.random.IntN(2) == 0 {
		w.setVersion = w.changes
	}
	script := strings.Replace(running("$HOSTNAME", fmt.Sprintf("mark=v%d %s", w.setVersion, serverSteps)), "exec", "echo $id >>/data/runs; exec", 1)
	apply := func(replicas int) {
		w.api.apply(statefulSetKind, "db", fmt.Sprintf("replicas: %d, %s, %s", replicas, claimTemplate, selecting("db", "", w.api.podSpec(script, ""))))
	}
	if w.api.remove(autoscalerKind, "db"); w.changes%2 == 1 {
		apply(w.replicas)
		return
	}
	apply(3 - w.replicas) // the other number
	w.api.apply(autoscalerKind, "db", fmt.Sprintf("scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}, minReplicas: %d, maxReplicas: %[1]d", w.replicas))
}

func (w *workloads) changeDaemonSet() {
	w.daemonVersion = w.changes
	w.api.apply(daemonSetKind, "daemon", selecting("daemon", "", ownUsers+w.api.podSpec(running("daemon", fmt.Sprintf("mark=v%d %s", w.daemonVersion, serverSteps)), "")))
}

// lossyKills are those that can take a container or its exit code along.
func (w *workloads) lossyKills() int {
	return len(slices.DeleteFunc(slices.Clone(w.killer.kills), func(v victim) bool { return v == theAgent || v == recoveringAgent }))
}

func (w *workloads) addJob() {
	name := fmt.Sprint("job-", w.changes)
	w.jobs[name] = w.lossyKills()
	w.api.apply(jobKind, name, fmt.Sprintf("completionMode: Indexed, completions: %d, parallelism: %[1]d, backoffLimit: 100, template: {metadata: {labels: {app: %s}}, spec: {restartPolicy: Never, %s}}",
		jobIndexes, name, w.api.podSpec(running(name+"-$JOB_COMPLETION_INDEX", "sleep=100ms"), "")))
}

func (w *workloads) resize() {
	w.mebibytes = 48 + w.killer.random.IntN(64)
	w.api.resize(w.sized.Name, w.mebibytes)
}

func (w *workloads) debug() {
	w.api.debug(w.sized.Name, fmt.Sprintf("name: debug-%d, command: [/testapp, debug-%[1]d@], volumeMounts: [{name: timeline, mountPath: /timeline}]", w.changes))
}

// replaceHolder keeps one pod more than can run, so that one always waits for what another gives back.
func (w *workloads) replaceHolder(s *scarcity) {
	rivals := slices.DeleteFunc(slices.Sorted(maps.Keys(w.holders)), func(name string) bool { return w.holders[name] != s })
	if len(rivals) > 0 {
		leaving := w.killer.random.IntN(len(rivals))
		w.api.remove(podKind, rivals[leaving])
		delete(w.holders, rivals[leaving])
		rivals = slices.Delete(rivals, leaving, leaving+1)
	}
	for i := len(rivals); i <= s.capacity; i++ {
		name := fmt.Sprintf("%sholder-%d-%d", s.prefix, w.changes, i)
		w.holders[name] = s
		w.api.apply(podKind, name, s.podFields+w.api.podSpec(running(s.what, serverSteps), "resources: {limits: {"+s.limits+"}}"))
	}
}

type server struct {
	pid  int
	args []string
}

// servers returns those that run, by what they have. No two may have the same.
func (w *workloads) servers() map[string]server {
	found, listed := map[string]server{}, processes("testapp")
	for pid, args := range processes("testapp") { // One that is in both lists ran at the moment between them.
		if what, _, _ := strings.Cut(args[1], "@"); listed[pid] != nil && slices.Contains(args, "wait") {
			if other, taken := found[what]; taken {
				w.api.t.Fatalf("%q and %q run at once", other.args, args)
			}
			found[what] = server{pid, args}
		}
	}
	return found
}

func (w *workloads) settle() {
	w.api.n.Eventually(func() error {
		servers := w.servers()
		return errors.Join(w.serversMismatch(servers), w.sizedMismatch(servers["sized"]), w.claimsMismatch(servers), usersMismatch(servers))
	})
	for name, lossesBefore := range w.jobs {
		w.expectJobToComplete(name, w.lossyKills()-lossesBefore)
		w.api.remove(jobKind, name)
		w.jobsDone++
	}
	clear(w.jobs)
	runs := w.runs()
	if len(runs["sized"]) > 1+w.sizedLostShims {
		w.api.t.Fatalf("the resized pod has started %d times, and lost its shim %d times", len(runs["sized"]), w.sizedLostShims)
	}
	for _, status := range w.sized.Get().Status.EphemeralContainerStatuses {
		if starts := len(runs[status.Name]); starts > 1 || starts == 0 && status.State.Terminated.ExitCode == 0 {
			w.api.t.Fatalf("%s has started %d times: %+v", status.Name, starts, status.State.Terminated)
		}
	}
	w.expectCronJobToGoOn()
}

func (w *workloads) serversMismatch(servers map[string]server) error {
	want := []string{"sized", fmt.Sprint("daemon mark=v", w.daemonVersion)}
	for i := range w.replicas {
		want = append(want, fmt.Sprintf("db-%d mark=v%d", i, w.setVersion))
	}
	for _, s := range w.holders {
		switch s {
		case radio:
			want = append(want, "radio-0", "radio-1")
		case pinnedCPU:
			want = append(want, fmt.Sprint("cpu-", w.cpu))
		}
	}
	var got []string
	_, pinned := servers[fmt.Sprint("cpu-", w.cpu)]
	for what, s := range servers {
		if cpus := cpusOf(s.pid); pinned && cpus.Contains(w.cpu) != strings.HasPrefix(what, pinnedCPU.prefix) {
			return fmt.Errorf("%s runs on CPUs %s, and %d is pinned", what, cpus, w.cpu)
		}
		if strings.HasPrefix(s.args[2], "mark=") {
			what += " " + s.args[2]
		}
		got = append(got, what)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, slices.Compact(want)) {
		return fmt.Errorf("the host runs %q, want %q", got, want)
	}
	return nil
}

// usersMismatch expects the pods with users of their own to have other IDs on the host than each other, and than the rest.
func usersMismatch(servers map[string]server) error {
	holders := map[string]string{} // by ID map
	for what, s := range servers {
		if what != "sized" && what != "daemon" && !strings.HasPrefix(what, pinnedCPU.prefix) {
			continue
		}
		ids, err := os.ReadFile(fmt.Sprintf("/proc/%d/uid_map", s.pid))
		if err != nil {
			return err
		}
		if other, taken := holders[string(ids)]; taken {
			return fmt.Errorf("%s and %s both have the users %s", other, what, ids)
		}
		holders[string(ids)] = what
	}
	return nil
}

// sizedMismatch reads the limit where the container would, in either version of cgroups.
func (w *workloads) sizedMismatch(s server) error {
	for _, status := range w.sized.Get().Status.EphemeralContainerStatuses {
		if status.State.Terminated == nil {
			return fmt.Errorf("%s has not ended: %+v", status.Name, status.State)
		}
	}
	var limit []byte
	for _, file := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
		content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root/sys/fs/cgroup/%s", s.pid, file))
		limit = append(limit, content...)
	}
	if string(limit) != fmt.Sprintln(w.mebibytes<<20) {
		return fmt.Errorf("the resized container has the limit %q, want %d MiB", limit, w.mebibytes)
	}
	return nil
}

func (w *workloads) claimsMismatch(servers map[string]server) error {
	runs := w.runs()
	for i := range w.replicas {
		name := fmt.Sprint("db-", i)
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/root/data/runs", servers[name].pid))
		for _, id := range runs[name] {
			if !strings.Contains(string(data), id) {
				return fmt.Errorf("the claim of %s lacks what run %s has written: %q", name, id, data)
			}
		}
	}
	return nil
}

// runs returns the IDs of all runs so far, by what they had.
func (w *workloads) runs() map[string][]string {
	runs := map[string][]string{}
	for _, mark := range w.api.timeline() {
		if run, isStart := strings.CutSuffix(mark.Event, " start"); isStart {
			what, id, _ := strings.Cut(run, "@")
			runs[what] = append(runs[what], id)
		}
	}
	return runs
}

func (w *workloads) expectJobToComplete(name string, lossyKills int) {
	var status batchv1.JobStatus
	w.api.n.Eventually(func() error {
		if status = node.Get[batchv1.Job](w.api.n, w.api.path(jobKind, name)).Status; status.CompletionTime == nil {
			return fmt.Errorf("%s is not complete: %+v", name, status)
		}
		return nil
	})
	starts, runs := 0, w.runs()
	for index := range jobIndexes {
		ids := runs[fmt.Sprint(name, "-", index)]
		if starts += len(ids); len(ids) == 0 {
			w.api.t.Fatalf("%s is complete, and its index %d has not run", name, index)
		}
	}
	if failed := int(status.Failed); status.Succeeded != jobIndexes || starts > jobIndexes+failed || failed > jobIndexes*lossyKills {
		w.api.t.Fatalf("%s has started %d containers, amid %d kills of shims or containerd: %+v", name, starts, lossyKills, status)
	}
}

func (w *workloads) expectCronJobToGoOn() {
	count := func() (times int) {
		for what, ids := range w.runs() {
			if !strings.HasPrefix(what, "cron-") {
				continue
			}
			if times++; len(ids) > 1 {
				w.api.t.Fatalf("%s has run %d times", what, len(ids))
			}
		}
		return times
	}
	before := count()
	w.api.n.Eventually(func() error {
		if w.cronRuns = count(); w.cronRuns == before {
			return errors.New("the CronJob has stopped firing")
		}
		return nil
	})
}

// expectNoOverlap reads the containers' own accounts: none may speak once another has started with what it had.
func (w *workloads) expectNoOverlap() (runs int) {
	holders := map[string]string{}
	for _, mark := range w.api.timeline() {
		run, event, _ := strings.Cut(mark.Event, " ")
		what, _, _ := strings.Cut(run, "@")
		if event == "start" {
			holders[what] = run
			runs++
		} else if holders[what] != run && holders[what] != "" {
			w.api.t.Errorf("%q came after the start of %s", mark.Event, holders[what])
		}
		if strings.HasPrefix(what, pinnedCPU.prefix) && what != fmt.Sprint("cpu-", w.cpu) {
			w.api.t.Errorf("%s has started on other CPUs than its own", run)
		}
	}
	return runs
}
