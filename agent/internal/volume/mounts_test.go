//go:build privileged

package volume

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/minilet/minilet/test/testhost"
)

func newHostNode(t *testing.T) *node {
	testhost.Require(t)
	return newNode(t)
}

func statfs(t *testing.T, path string) (stat unix.Statfs_t) {
	t.Helper()
	must(t, unix.Statfs(path, &stat))
	return stat
}

func wantAccess(t *testing.T, path, want string) {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	if got := fmt.Sprintf("%o %d:%d", stat.Mode&^unix.S_IFMT, stat.Uid, stat.Gid); got != want {
		t.Errorf("%s: got %s, want %s", path, got, want)
	}
}

// hostFolder is a folder of the host's own, with a file in it and another on a shared mount below it.
func hostFolder(t *testing.T) string {
	dir := t.TempDir()
	must(t, mountTmpfs(dir+"/disk", ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir+"/disk", unix.MNT_DETACH)) })
	write(t, dir+"/file", "host")
	write(t, dir+"/disk/file", "host")
	return dir
}

func bind(t *testing.T, from, to string) {
	t.Helper()
	must(t, os.MkdirAll(to, 0o755))
	must(t, unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""))
}

func TestAMemoryEmptyDirHasTheLeastOfItsLimits(t *testing.T) {
	n := newHostNode(t)
	for i, test := range []struct {
		sizeLimit, memoryLimit string
		wantMiB                int64
	}{{"0", "0", 64}, {"1Gi", "0", 64}, {"8Mi", "16Mi", 8}, {"32Mi", "16Mi", 16}} {
		pod := podMounting(t, fmt.Sprint(i), fmt.Sprintf("emptyDir: {medium: Memory, sizeLimit: %q}", test.sizeLimit))
		pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse(test.memoryLimit)}
		dir := n.start(pod)[0].Source
		write(t, dir+"/file", "kept")
		n.start(pod)
		wantFile(t, dir+"/file", "kept")
		wantAccess(t, dir, "1777 0:0")
		if stat := statfs(t, dir); stat.Type != unix.TMPFS_MAGIC || int64(stat.Blocks)*stat.Bsize != test.wantMiB<<20 {
			t.Errorf("%v: %d blocks of %d", test, stat.Blocks, stat.Bsize)
		}
	}
}

func TestEmptyDirsOfEveryMediumBelongToTheFSGroup(t *testing.T) {
	n := newHostNode(t)
	pod := parsePod(t, "web", `securityContext: {fsGroup: 2000},
		volumes: [{name: d, emptyDir: {}}, {name: m, emptyDir: {medium: Memory}}, {name: h, emptyDir: {medium: HugePages-2Mi}}],
		containers: [{name: c, resources: {requests: {hugepages-2Mi: 4Mi}, limits: {hugepages-2Mi: 4Mi}}, volumeMounts: [
			{name: h, mountPath: /h}, {name: d, mountPath: /d}, {name: m, mountPath: /m}, {name: d, mountPath: /s, subPath: a/b}]}]`)
	mounts := n.start(pod)
	for i, mode := range []string{"2777", "2777", "3777", "2777"} {
		wantAccess(t, mounts[i].Source, mode+" 0:2000")
	}
	if stat := statfs(t, mounts[0].Source); stat.Type != unix.HUGETLBFS_MAGIC || stat.Blocks != 2 {
		t.Errorf("hugepages: %+v", stat)
	}
}

func TestFSGroupCoversAClaimAndNothingBeyondIt(t *testing.T) {
	n, host := newHostNode(t), hostFolder(t)
	n.declare("data")
	dir := n.claimData("shop", "data")
	write(t, dir+"/sub/\xff", "")
	must(t, os.Symlink(host+"/file", dir+"/link"))
	bind(t, host, dir+"/mounted")
	start := func(name string, policy v1.PodFSGroupChangePolicy) {
		pod := podMounting(t, name, dataClaim)
		pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000)), FSGroupChangePolicy: &policy}
		n.start(pod)
	}

	start("first", v1.FSGroupChangeOnRootMismatch)
	wantAccess(t, dir, "2777 0:2000")
	wantAccess(t, dir+"/sub", "2775 0:2000")
	wantAccess(t, dir+"/sub/\xff", "660 0:2000")
	wantAccess(t, host+"/file", "600 0:0")

	must(t, os.Chmod(dir+"/sub", 0o700))
	start("first", v1.FSGroupChangeAlways) // a repeated SetUp must not undo what the running pod did
	start("second", v1.FSGroupChangeOnRootMismatch)
	wantAccess(t, dir+"/sub", "700 0:2000")
	start("third", v1.FSGroupChangeAlways)
	wantAccess(t, dir+"/sub", "2770 0:2000")

	must(t, n.Purge(true))
	wantFile(t, host+"/file", "host")
}

// subPathPod returns a pod that mounts $(DIR) of an emptyDir, and that volume's folder.
func subPathPod(t *testing.T, n *node) (*v1.Pod, string) {
	pod := podMounting(t, "web", "emptyDir: {}")
	dir := n.start(pod)[0].Source
	pod.Spec.Containers[0].VolumeMounts[0].SubPathExpr = "$(DIR)"
	return pod, dir
}

func TestASubPathThatLeadsOutOfTheVolumeIsRefused(t *testing.T) {
	n, host := newHostNode(t), hostFolder(t)
	pod, dir := subPathPod(t, n)
	write(t, dir+"/real/file", "volume")
	for name, target := range map[string]string{"absolute": host, "relative": strings.Repeat("../", 20) + host, "dangling": host + "/new", "inside": "real"} {
		must(t, os.Symlink(target, dir+"/"+name))
	}
	for path, want := range map[string]string{
		"absolute": "leads out", "relative/file": "leads out", "absolute/new": "leads out", "dangling": "leads out",
		"real/../../x": "must be relative", host: "must be relative", "": "missing value for DIR", "real/file/hunter2": "not a directory",
	} {
		_, err := n.Mounts(pod, &pod.Spec.Containers[0], []string{"DIR=" + path})
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error quotes a variable, which may be a Secret: %v", err)
		}
	}
	wantGone(t, host+"/new")
	wantFile(t, n.start(pod, "DIR=inside")[0].Source+"/file", "volume")
	wantFile(t, n.start(pod, "DIR=inside/file")[0].Source, "volume")
}

func TestASymlinkSwappedInMidMountNeverLeadsOut(t *testing.T) {
	n, host := newHostNode(t), hostFolder(t)
	pod, dir := subPathPod(t, n)
	write(t, dir+"/sub/file", "volume")
	must(t, os.Symlink(host, dir+"/link"))
	var swapper sync.WaitGroup
	defer swapper.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	swapper.Go(func() {
		for ctx.Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, dir+"/sub", unix.AT_FDCWD, dir+"/link", unix.RENAME_EXCHANGE)
		}
	})
	for pinned, refused := 0, 0; pinned < 100 || refused < 100; {
		mounts, err := n.Mounts(pod, &pod.Spec.Containers[0], []string{"DIR=sub"})
		if err != nil {
			refused++
			continue
		}
		pinned++
		wantFile(t, mounts[0].Source+"/file", "volume")
	}
}

func TestTearDownAfterARestartDeletesNothingThroughAMount(t *testing.T) {
	n, host := newHostNode(t), hostFolder(t)
	pod := parsePod(t, "web", `volumes: [{name: d, emptyDir: {}}, {name: m, emptyDir: {medium: Memory}}, {name: h, hostPath: {path: `+host+`}}],
		containers: [{name: c, volumeMounts: [{name: d, mountPath: /d}, {name: m, mountPath: /m}, {name: d, mountPath: /s, subPath: sub},
			{name: h, mountPath: /h, subPath: .}, {name: h, mountPath: /f, subPath: file}]}]`)
	mounts := n.start(pod)
	// What containers with Bidirectional propagation can leave: mounts in volumes and subPaths, stacked and hidden.
	for _, target := range []string{mounts[0].Source + "/a b/hidden", mounts[0].Source + "/a b", mounts[1].Source + "/x", mounts[2].Source + "/x"} {
		bind(t, host, target)
	}
	must(t, mountTmpfs(mounts[0].Source+"/stacked", ""))
	bind(t, host, mounts[0].Source+"/stacked")

	n.restart()
	must(t, n.TearDown(pod.UID))
	wantFile(t, host+"/file", "host")
	wantFile(t, host+"/disk/file", "host")
	table, err := os.ReadFile("/proc/self/mountinfo")
	if pods, _ := n.Pods(); err != nil || len(pods) > 0 || strings.Contains(string(table), string(pod.UID)) {
		t.Errorf("left: %v, %v\n%s", pods, err, table)
	}
}
