package volume

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ocispec"
)

const dataClaim = "persistentVolumeClaim: {claimName: data}"

func TestAPodWithoutVolumesLeavesNoTrace(t *testing.T) {
	n := newNode(t)
	n.start(parsePod(t, "web", "containers: [{name: c}]"))
	wantGone(t, n.stateRoot())
	wantGone(t, n.runRoot())
}

func TestAnEmptyDirOnDiskOrAnEphemeralVolumeLastsAsLongAsItsPod(t *testing.T) {
	for _, source := range []string{"emptyDir: {}", "ephemeral: {volumeClaimTemplate: {spec: {}}}"} {
		n, pod := newNode(t), podMounting(t, "web", source)
		dir := n.start(pod)[0].Source
		write(t, dir+"/file", "kept")
		must(t, os.RemoveAll(n.runRoot())) // as a reboot does
		n.restart()
		wantFile(t, n.start(pod)[0].Source+"/file", "kept")
		if pods, err := n.Pods(); err != nil || len(pods) != 1 || pods[0] != pod.UID {
			t.Errorf("Pods: %v, %v", pods, err)
		}
		must(t, n.TearDown(pod.UID))
		must(t, n.TearDown(pod.UID))
		wantGone(t, dir)
	}
}

func TestTearDownCopesWithDeepFoldersAndFollowsNoSymlink(t *testing.T) {
	n, pod, outside := newNode(t), podMounting(t, "web", "emptyDir: {}"), t.TempDir()
	dir := n.start(pod)[0].Source
	write(t, outside+"/file", "kept")
	must(t, os.Symlink(outside, dir+"/link"))
	write(t, dir+strings.Repeat("/d", 5*maxRemovalDepth)+"/\xff", "")
	must(t, n.TearDown(pod.UID))
	wantGone(t, n.stateDir(pod.UID))
	wantFile(t, outside+"/file", "kept")
}

func TestEachHostPathTypeAcceptsOnlyItsKind(t *testing.T) {
	n, dir := newNode(t), t.TempDir()
	write(t, dir+"/file", "")
	must(t, os.Symlink("file", dir+"/link"))
	must(t, unix.Mknod(dir+"/socket", unix.S_IFSOCK|0o600, 0))
	file, link, socket, missing := dir+"/file", dir+"/link", dir+"/socket", dir+"/missing"
	all := []string{dir, file, link, socket, missing, os.DevNull}
	for pathType, accepted := range map[string][]string{
		"": all, "Directory": {dir}, "DirectoryOrCreate": {dir, missing}, "File": {file, link}, "FileOrCreate": {file, link, missing},
		"Socket": {socket}, "CharDevice": {os.DevNull}, "BlockDevice": {},
	} {
		for _, path := range all {
			pod := podMounting(t, "web", fmt.Sprintf("hostPath: {path: %q, type: %q}", path, pathType))
			err := n.SetUp(pod)
			if pathType == "" && err == nil {
				_, err = n.Mounts(pod, &pod.Spec.Containers[0], nil)
			}
			if (err == nil) != slices.Contains(accepted, path) {
				t.Errorf("%q at %s: %v", pathType, path, err)
			}
			if info, statErr := os.Stat(missing); path == missing && err == nil && (statErr != nil || info.IsDir() == (pathType == "FileOrCreate")) {
				t.Errorf("%q made %v, %v", pathType, info, statErr)
			}
			_ = os.Remove(missing)
		}
	}
}

func TestAHostPathThatHasGoneIsSeenToAtTheNextStart(t *testing.T) {
	n := newNode(t)
	for _, pathType := range []string{"", "DirectoryOrCreate", "Directory"} {
		dir := t.TempDir()
		pod := podMounting(t, "web", fmt.Sprintf("hostPath: {path: %q, type: %q}", dir, pathType))
		n.start(pod)
		must(t, os.Remove(dir))
		_, err := n.Mounts(pod, &pod.Spec.Containers[0], nil)
		if pathType == "Directory" {
			wantError(t, err, "there is no directory at "+dir)
		} else if _, statErr := os.Stat(dir); err != nil || statErr != nil {
			t.Errorf("%q: %v, %v", pathType, err, statErr)
		}
	}
}

func TestNoFolderTakesThePlaceOfARunningPodsSocket(t *testing.T) {
	n, socket := newNode(t), t.TempDir()+"/daemon.sock"
	write(t, socket, "")
	pod := podMounting(t, "web", "hostPath: {path: "+socket+"}")
	n.start(pod)
	must(t, os.Remove(socket)) // while its daemon restarts
	must(t, n.SetUp(pod))
	wantGone(t, socket)
}

func TestMountsComeOuterFirstWithTheirOptions(t *testing.T) {
	n := newNode(t)
	n.declare("data")
	pod := parsePod(t, "web", `volumes: [{name: e, emptyDir: {}}, {name: d, persistentVolumeClaim: {claimName: data, readOnly: true}}],
		containers: [{name: c, volumeMounts: [
			{name: e, mountPath: /a/b/c, mountPropagation: HostToContainer},
			{name: e, mountPath: /a/b/, readOnly: true, recursiveReadOnly: Enabled},
			{name: d, mountPath: a}]}]`)
	empty := n.hostDir(pod, &pod.Spec.Volumes[0])
	want := []ocispec.Mount{
		{Source: n.claimData("shop", "data"), Destination: "/a", ReadOnly: true, Propagation: v1.MountPropagationNone},
		{Source: empty, Destination: "/a/b", ReadOnly: true, RecursiveReadOnly: v1.RecursiveReadOnlyEnabled, Propagation: v1.MountPropagationNone},
		{Source: empty, Destination: "/a/b/c", Propagation: v1.MountPropagationHostToContainer},
	}
	if got := n.start(pod); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAClaimOutlivesEverythingButItsDeletion(t *testing.T) {
	n, first, second := newNode(t), podMounting(t, "first", dataClaim), podMounting(t, "second", dataClaim)
	wantError(t, n.SetUp(first), `persistentvolumeclaim "data" not found`)
	n.declare("data")
	before, _ := n.cfg.Store.Claims.Get("shop", "data")
	dir := n.start(first)[0].Source
	write(t, dir+"/file", "kept")
	must(t, n.Purge(false))

	n.restart()
	n.declare("data", v1.ReadWriteOnce)
	wantError(t, n.deleteClaim(), "has not been read")
	n.completeStore()
	wantError(t, n.deleteClaim(), `manifest "claim.yaml" still declares it`)
	storetest.Remove(t, n.cfg.Store, before)
	wantFile(t, n.start(second)[0].Source+"/file", "kept")

	n.restart()
	after, ok := n.cfg.Store.Claims.Get("shop", "data")
	if !ok || after.UID != before.UID || after.Status.Phase != v1.ClaimBound || after.Annotations[pathAnnotation] != dir || len(after.Status.AccessModes) != 1 {
		t.Errorf("after a restart: %v", after)
	}
	n.completeStore()
	must(t, n.TearDown(second.UID))
	must(t, n.deleteClaim())
	wantGone(t, dir)
	if err := n.deleteClaim(); !apierrors.IsNotFound(err) {
		t.Errorf("deleting again: %v", err)
	}
}

func TestALostStoreDoesNotHideAClaimsData(t *testing.T) {
	n := newNode(t)
	n.declare("data")
	write(t, n.claimData("shop", "data")+"/file", "kept")
	n.loseStore()
	n.wantClaim(v1.ClaimBound)
	wantFile(t, n.start(podMounting(t, "web", dataClaim))[0].Source+"/file", "kept")
}

func TestADeletionThatWasNotSavedIsFinishedAtTheNextStart(t *testing.T) {
	for name, cutShort := range map[string]func(*node) error{
		"killed after the rename": func(n *node) error {
			_, err := n.moveToTrash(n.claim(), func(store.Object) bool { return true })
			return err
		},
		"no room to save": func(n *node) error { return n.deleteClaim() },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.declare("data")
			write(t, n.claimData("shop", "data")+"/file", "doomed")
			n.completeStore()
			n.cfg.Store.Close() // so that, on disk, the claim stays a file's
			storetest.Remove(t, n.cfg.Store, claimNamed("shop", "data"))
			must(t, cutShort(n))

			n.restart()
			left, err := os.ReadDir(n.trashDir())
			if claims := n.cfg.Store.Claims.List(""); len(claims)+len(left) > 0 || err != nil {
				t.Errorf("the claims are %v, and the trash has %v (%v)", claims, left, err)
			}
			wantGone(t, n.claimDir("shop", "data"))
		})
	}
}

func TestAReadWriteOncePodClaimServesOnePodAtATime(t *testing.T) {
	n, first, second := newNode(t), podMounting(t, "first", dataClaim), podMounting(t, "second", dataClaim)
	n.declare("data", v1.ReadWriteOncePod)
	n.start(first)
	n.start(first)
	wantError(t, n.SetUp(second), "in use by pod first")
	must(t, n.TearDown(first.UID))
	n.start(second)
}
