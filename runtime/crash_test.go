//go:build privileged

package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/ocispec"
	"github.com/minilet/minilet/runtime/rpc"
)

func (n *testNode) killShims() {
	for _, pid := range n.shims() {
		n.must(syscall.Kill(pid, syscall.SIGKILL))
	}
}

func (n *testNode) bundles() string {
	return filepath.Join(filepath.Dir(n.daemon.Address), "state/io.containerd.runtime.v2.task", rpc.Namespace)
}

func TestWaitRidesOutContainerdsRestart(t *testing.T) {
	n, dir := newTestNode(t), t.TempDir()
	run := firstRun(n.pod(v1.PodSpec{}), 0)
	n.start(run, n.script("until [ -e /in/end ]; do sleep 0.05; done; exit 5", ocispec.Mount{Source: dir, Destination: "/in"}))
	exits := make(chan Exit)
	go func() {
		exit, _ := n.Wait(n.ctx, run)
		exits <- exit
	}()
	n.shell(run, "true")
	n.daemon.Kill(t)
	if _, err := rpc.Version(n.ctx, n.client); err == nil || !strings.Contains(err.Error(), n.daemon.Address+" does not answer") {
		t.Errorf("while containerd is down: %v", err)
	}
	n.daemon.Start(t)
	n.must(os.WriteFile(dir+"/end", nil, 0o644))
	if exit := <-exits; exit.Code != 5 {
		t.Errorf("exit %+v", exit)
	}
}

func TestVanishedTaskIsUnknownAndNeverRunsAgain(t *testing.T) {
	n := newTestNode(t)
	run, launch := firstRun(n.pod(v1.PodSpec{}), 0), n.script("echo ran; sleep 600")
	n.start(run, launch)
	n.awaitLog(run, "ran")
	n.killShims()
	for range 2 {
		if exit, err := n.Wait(n.ctx, run); err != nil || exit.Code != 137 || exit.Reason != "ContainerStatusUnknown" {
			t.Fatalf("exit %+v, %v", exit, err)
		}
		n.start(run, launch)
	}
	n.finish(run)
	wantText(t, "output", n.log(run), "ran")
}

func TestRunningTaskIsKeptThoughItsSandboxIsLost(t *testing.T) {
	n := newTestNode(t)
	run, launch := firstRun(n.unconnectedPod(v1.PodSpec{}), 0), n.script("sleep 600")
	n.start(run, launch)
	n.shell(run, "echo first > /mark")
	n.loseSandbox(run.Pod.UID)
	n.must(n.CreateSandbox(n.ctx, run.Pod))
	n.start(run, launch)
	wantText(t, "the mark", n.shell(run, "cat /mark"), "first")
}

func TestShimThatNeverAnswersIsReplaced(t *testing.T) {
	for name, next := range map[string]func(*testNode, Run) Run{
		"for the run that started it":  func(_ *testNode, first Run) Run { return first },
		"for the pod's next container": func(_ *testNode, first Run) Run { return firstRun(first.Pod, 1) },
		"for another pod":              func(n *testNode, _ Run) Run { return firstRun(n.unconnectedPod(v1.PodSpec{}), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newTestNode(t)
			first, launch := firstRun(n.unconnectedPod(v1.PodSpec{Containers: twoContainers()}), 0), n.script("echo ran")
			n.must(n.Create(n.ctx, first, launch))
			record, err := n.client.ContainerService().Get(n.ctx, first.ID())
			n.must(err)
			n.daemon.Kill(t)
			if _, err := n.tasks.create(n.ctx, record, &tasksapi.CreateTaskRequest{ContainerID: first.ID()}); !interrupted(err) {
				t.Fatalf("a create without containerd: %v", err)
			}
			for _, pid := range n.shims() {
				n.must(syscall.Kill(pid, syscall.SIGSTOP))
			}
			// containerd finds a shim by the address in a bundle, which it writes only once the shim is up.
			for _, name := range []string{"address", "bootstrap.json"} {
				n.must(os.RemoveAll(filepath.Join(n.bundles(), first.ID(), name)))
			}
			n.daemon.Start(t)
			run := next(n, first)
			n.eventually("the run is completed", func() error { return n.life(n.ctx, run, launch) })
			wantText(t, "output", n.log(run), "ran")
		})
	}
}

func TestHalfMadeContainerDoesNotKeepItsShimsSocket(t *testing.T) {
	for _, binary := range []string{"runc", "crun"} {
		t.Run(binary, func(t *testing.T) {
			n := newTestNode(t, func(cfg *testSettings) { cfg.OCIRuntime = binary })
			run, launch := firstRun(n.unconnectedPod(v1.PodSpec{}), 0), n.script("echo ran")
			n.must(n.Create(n.ctx, run, launch))
			// As if the create had ended after the next containerd had cleared up.
			n.daemon.Kill(t)
			n.must(removeBundle(filepath.Join(n.bundles(), run.ID())))
			n.daemon.Start(t)
			n.eventually("the run is completed", func() error { return n.life(n.ctx, run, launch) })
			wantText(t, "output", n.log(run), "ran")
		})
	}
}

func TestTaskThatTheOCIRuntimeHasForgottenIsRemoved(t *testing.T) {
	for _, binary := range []string{"runc", "crun"} {
		t.Run(binary, func(t *testing.T) {
			n := newTestNode(t, func(cfg *testSettings) { cfg.OCIRuntime = binary })
			run := firstRun(n.unconnectedPod(v1.PodSpec{}), 0)
			n.start(run, n.script("true"))
			_, err := n.Wait(n.ctx, run)
			n.must(err)
			record, err := n.client.ContainerService().Get(n.ctx, run.ID())
			n.must(err)
			n.must(n.tasks.removeOCIState(n.ctx, record))
			n.must(n.removeContainer(n.ctx, run.ID()))
		})
	}
}

func TestBundleThatContainerdHasForgottenIsRemoved(t *testing.T) {
	n := newTestNode(t)
	run, launch := firstRun(n.unconnectedPod(v1.PodSpec{}), 0), n.script("echo ran")
	for _, name := range []string{run.ID(), "." + run.ID()} {
		n.must(os.MkdirAll(filepath.Join(n.bundles(), name, "rootfs/proc"), 0o700))
	}
	n.eventually("the run is completed", func() error { return n.life(n.ctx, run, launch) })
	wantText(t, "output", n.log(run), "ran")
}

func TestHalfDeletedBundleLeavesNoOtherBehind(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.unconnectedPod(v1.PodSpec{}), 0)
	bundles := n.bundles()
	record, _, err := n.describeRun(n.ctx, run, n.script("true"))
	n.must(err)
	n.must(n.createRecord(n.ctx, record))
	n.must(os.MkdirAll(filepath.Join(bundles, "."+run.ID(), "rootfs"), 0o700))
	n.must(n.removeContainer(n.ctx, run.ID()))
	if left, _ := os.ReadDir(bundles); len(left) > 0 {
		t.Errorf("containerd still has %v", left)
	}
}

func TestBundleThatAShimsCleanUpLeavesIsRemoved(t *testing.T) {
	n := newTestNode(t)
	run := firstRun(n.unconnectedPod(v1.PodSpec{}), 0)
	record, _, err := n.describeRun(n.ctx, run, n.script("true"))
	n.must(err)
	// A shim starts in its bundle, and containerd cannot delete one whose root has files.
	record.Runtime.Name = filepath.Join(t.TempDir(), "shim")
	n.must(os.WriteFile(record.Runtime.Name, []byte("#!/bin/sh\ntouch rootfs/litter\nexec containerd-shim-runc-v2 \"$@\"\n"), 0o755))
	n.must(n.createRecord(n.ctx, record))
	n.must(n.removeContainer(n.ctx, run.ID()))
	if left, _ := os.ReadDir(n.bundles()); len(left) > 0 {
		t.Errorf("containerd still has %v", left)
	}
}

func TestMountPointThatACrashHasLeftIsRemoved(t *testing.T) {
	n := newTestNode(t)
	point := filepath.Join(n.imageMountRoot(), "containerd-mount1")
	n.must(os.Mkdir(point, 0o700))
	if n.must(n.prepareImageMounts()); files.Exists(point) {
		t.Error("it is still there")
	}
}

// life takes a run from Create to Release, as an agent does that remembers nothing.
func (n *testNode) life(ctx context.Context, run Run, launch ocispec.Launch) error {
	if err := n.Create(ctx, run, launch); err != nil {
		return err
	}
	if err := n.Start(ctx, run); err != nil {
		return err
	}
	exit, err := n.Wait(ctx, run)
	if err == nil {
		_, err = n.Release(ctx, run, exit)
	}
	return err
}

func TestCrashAtAnyMomentHealsAndRunsNothingTwice(t *testing.T) {
	const moments = 16
	for name, crash := range map[string]func(*testNode, func()){
		"agent": func(n *testNode, awaitCalls func()) {
			// To containerd, a killed agent is a connection that closes.
			n.must(n.client.Close())
			awaitCalls()
			n.closeImagesAndLogs()
			n.open()
		},
		"containerd": func(n *testNode, awaitCalls func()) {
			n.daemon.Kill(n.t)
			n.daemon.Start(n.t)
			awaitCalls()
		},
	} {
		t.Run(name, func(t *testing.T) {
			n, dir := newTestNode(t), t.TempDir()
			launch := n.script("echo $NAME >> /out/runs", ocispec.Mount{Source: dir, Destination: "/out"})
			began := time.Now()
			n.must(n.life(n.ctx, firstRun(n.unconnectedPod(v1.PodSpec{}), 0), launch))
			span := time.Since(began)
			for moment := range moments {
				run := firstRun(n.unconnectedPod(v1.PodSpec{}), 0)
				launch.Env = []string{fmt.Sprintf("NAME=<%d>", moment)}
				ctx, cancel := context.WithCancel(n.ctx)
				interrupted := make(chan error)
				go func() { interrupted <- n.life(ctx, run, launch) }()
				time.Sleep(span * time.Duration(moment) / moments)
				crash(n, func() { cancel(); <-interrupted })
				if moment%4 == 3 {
					continue // this pod is removed as the crash has left it
				}
				n.eventually("the run is completed", func() error {
					err := n.life(n.ctx, run, launch)
					if errors.Is(err, ErrStart) || errors.Is(err, ErrConfig) {
						t.Fatalf("moment %d: the crash is blamed on the pod: %v", moment, err)
					}
					return err
				})
				runs, _ := os.ReadFile(dir + "/runs")
				if count := strings.Count(string(runs), fmt.Sprintf("<%d>", moment)); count > 1 || count == 0 && name == "agent" {
					t.Errorf("moment %d: the container ran %d times", moment, count)
				}
			}
		})
	}
}

func TestCreatesSurviveTheirShimsLastDelete(t *testing.T) {
	for _, shared := range []bool{false, true} {
		t.Run(fmt.Sprint("shared=", shared), func(t *testing.T) {
			n := newTestNode(t, func(cfg *testSettings) { cfg.SharedShim = shared })
			pod, other := n.unconnectedPod(v1.PodSpec{Containers: twoContainers()}), n.unconnectedPod(v1.PodSpec{})
			withClaim := n.unconnectedPod(v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}}}})
			runs := []Run{firstRun(pod, 0), firstRun(pod, 1), firstRun(other, 0), firstRun(withClaim, 0)}
			var containers errgroup.Group
			for _, run := range runs {
				containers.Go(func() (err error) {
					for ; run.Attempt < 6 && err == nil; run.Attempt++ {
						err = n.life(n.ctx, run, n.script("true"))
					}
					return err
				})
			}
			n.must(containers.Wait())

			for _, run := range runs {
				run.Attempt = 6
				n.start(run, n.script("sleep 600"))
			}
			want := map[bool]int{false: 2, true: 1}[shared]
			n.eventually("each group has one shim", func() error {
				if shims := n.shims(); len(shims) != want {
					return fmt.Errorf("shims %v, want %d", shims, want)
				}
				return nil
			})
		})
	}
}
