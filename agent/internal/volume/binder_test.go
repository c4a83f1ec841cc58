package volume

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

// settled does all that Run would.
func (n *node) settled() {
	for range 2 {
		n.sync()
		n.reapAll()
		n.reclaimAll()
	}
}

func (n *node) apply(from store.Source, objects ...store.Object) {
	n.t.Helper()
	must(n.t, n.cfg.Store.Update(func(tx *store.Tx) error {
		tx.MarkComplete()
		for _, object := range objects {
			if err := tx.Put(from, object); err != nil {
				return err
			}
		}
		return nil
	}))
	n.settled()
}

func (n *node) withdraw(from store.Source, object store.Object) {
	n.t.Helper()
	must(n.t, n.cfg.Store.Update(func(tx *store.Tx) error { tx.MarkComplete(); return tx.Delete(from, kinds.KeyOf(object)) }))
	n.settled()
}

// disk returns a volume in a new folder.
func (n *node) disk(name, spec string) (volume *v1.PersistentVolume, path string) {
	volume, path = parseVolume(n.t, name, spec), n.t.TempDir()
	volume.Spec.HostPath = &v1.HostPathVolumeSource{Path: path}
	return volume, path
}

// wantVolume checks "PHASE CLAIM", or "gone".
func (n *node) wantVolume(name, want string) {
	n.t.Helper()
	got := "gone"
	if volume, ok := n.volumes().Get("", name); ok {
		if got = string(volume.Status.Phase); volume.Spec.ClaimRef != nil {
			got += " " + volume.Spec.ClaimRef.Name
		}
	}
	if got != want {
		n.t.Errorf("volume %s is %q, want %q", name, got, want)
	}
}

// useAndDelete writes a file to the claim "data" from a pod, and then deletes both.
func (n *node) useAndDelete() (file string) {
	n.t.Helper()
	pod := podMounting(n.t, "web", dataClaim)
	file = n.start(pod)[0].Source + "/folder/file"
	write(n.t, file, "kept")
	must(n.t, n.TearDown(pod.UID))
	must(n.t, n.deleteClaim())
	n.settled()
	return file
}

func TestABindingOutlivesTheStoreAndItsOwnFile(t *testing.T) {
	for name, damage := range map[string]func(*node){
		"a restart":    (*node).restart,
		"a lost store": (*node).loseStore,
		"a reset":      func(n *node) { must(n.t, n.Purge(false)); _, err := n.cfg.Store.Purge(); must(n.t, err); n.restart() },
		"a damaged file": func(n *node) {
			write(n.t, filepath.Join(n.bindings.folder(n.bindings.byVolume["large"]), bindingFile), "\x00")
			n.loseStore()
			wantError(n.t, n.SetUp(podMounting(n.t, "early", dataClaim)), "is Lost")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			large, path := n.disk("large", "capacity: {storage: 9Gi}")
			small, _ := n.disk("small", "")
			n.apply(store.Directory, large, parseClaim(t, "data", ""))
			damage(n)
			n.apply(store.Directory, large, small, parseClaim(t, "another", "volumeName: large"), parseClaim(t, "data", ""))
			n.wantVolume("large", "Bound data")
			n.wantVolume("small", "Available")
			if got := n.start(podMounting(t, "web", dataClaim))[0].Source; got != path {
				t.Errorf("the pod has %s, want %s", got, path)
			}
		})
	}
}

func TestAReleasedVolumeIsForNobodyUntilItsOwnerSaysSo(t *testing.T) {
	for name, test := range map[string]struct {
		from store.Source
		free func(*node, *v1.PersistentVolume)
	}{
		"a request clears the claimRef": {store.API, func(n *node, volume *v1.PersistentVolume) { n.apply(store.API, volume) }},
		"a request deletes it": {store.API, func(n *node, volume *v1.PersistentVolume) {
			n.withdraw(store.API, volume)
			n.wantVolume("disk", "gone")
			n.apply(store.API, volume)
		}},
		"its file names a claim": {store.Directory, func(n *node, volume *v1.PersistentVolume) {
			volume = volume.DeepCopy()
			volume.Spec.ClaimRef = &v1.ObjectReference{Namespace: "shop", Name: "data"}
			n.apply(store.Directory, volume)
		}},
		"its file goes and comes": {store.Directory, func(n *node, volume *v1.PersistentVolume) {
			n.withdraw(store.Directory, volume)
			n.wantVolume("disk", "gone")
			n.apply(store.Directory, volume)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			volume, _ := n.disk("disk", "")
			n.apply(test.from, volume)
			n.apply(store.API, parseClaim(t, "data", ""))
			file := n.useAndDelete()
			for _, fault := range []func(){func() {}, n.restart, n.loseStore} {
				fault()
				if n.sync(); test.from == store.Directory {
					n.apply(store.Directory, volume)
				}
				n.apply(store.API, parseClaim(t, "data", ""))
				n.wantVolume("disk", "Released data")
				wantError(t, n.SetUp(podMounting(t, "next", dataClaim)), "disk is Released")
			}
			test.free(n, volume)
			n.wantVolume("disk", "Bound data")
			wantFile(t, file, "kept")
		})
	}
}

func TestADeletionThatTheStoreHasMissedIsFinishedAtTheNextStart(t *testing.T) {
	n := newNode(t)
	volume, _ := n.disk("disk", "")
	n.apply(store.API, volume, parseClaim(t, "data", ""))
	must(t, n.bindings.release(holder{Namespace: "shop", Name: "data"}))
	if n.restart(); n.claim().UID != "" {
		t.Error("the claim is still there")
	}
	n.wantVolume("disk", "Released data")
}

func TestABoundVolumeOutlivesItsDeletionAndCannotMove(t *testing.T) {
	for _, from := range []store.Source{store.API, store.Directory} {
		n := newNode(t)
		mistyped, _ := n.disk("disk", "")
		volume, path := n.disk("disk", "")
		moved, _ := n.disk("disk", "")
		n.apply(store.API, parseClaim(t, "data", "volumeName: disk"))
		for _, edit := range []*v1.PersistentVolume{mistyped, volume} {
			n.apply(from, edit)
		}
		pod := podMounting(t, "web", dataClaim)
		n.start(pod)
		n.apply(from, moved)
		n.withdraw(from, moved)
		n.restart()
		n.completeStore()
		n.settled()
		n.wantVolume("disk", "Bound data")
		file := n.useAndDelete()
		n.wantVolume("disk", "gone")
		wantFile(t, filepath.Join(path, "folder", filepath.Base(file)), "kept")
	}
}

func TestOnlyWhatKubernetesWouldDeleteIsDeleted(t *testing.T) {
	t.Setenv("TMPDIR", "/tmp")
	asLocal := func(_ *node, volume *v1.PersistentVolume) {
		volume.Spec.Local, volume.Spec.HostPath = &v1.LocalVolumeSource{Path: volume.Spec.HostPath.Path}, nil
	}
	for name, test := range map[string]struct {
		from   store.Source
		policy string
		before func(*node, *v1.PersistentVolume)
		want   string
	}{
		"Delete":           {store.API, "Delete", nil, "gone"},
		"Delete in a file": {store.Directory, "Delete", nil, "Available"},
		"Recycle":          {store.API, "Recycle", nil, "Available"},
		"a local volume":   {store.API, "Delete", asLocal, "Failed data"},
		"another volume inside": {store.API, "Recycle", func(n *node, volume *v1.PersistentVolume) {
			n.apply(store.API, parseVolume(n.t, "inner", "storageClassName: other, hostPath: {path: "+volume.Spec.HostPath.Path+"/folder}"))
		}, "Failed data"},
		"a symlink": {store.API, "Recycle", func(n *node, volume *v1.PersistentVolume) {
			volume.Spec.HostPath.Path += "/link"
			must(n.t, os.Symlink(n.t.TempDir(), volume.Spec.HostPath.Path))
		}, "Failed data"},
		"the state directory": {store.API, "Recycle", func(n *node, volume *v1.PersistentVolume) {
			volume.Spec.HostPath.Path = n.claimRoot() + "/other"
		}, "Failed data"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			volume, _ := n.disk("disk", "persistentVolumeReclaimPolicy: "+test.policy)
			if test.before != nil {
				test.before(n, volume)
			}
			n.apply(test.from, volume)
			n.apply(store.API, parseClaim(t, "data", ""))
			file := n.useAndDelete()
			if n.wantVolume("disk", test.want); exists(file) != (test.want == "Failed data") {
				t.Errorf("the data is there: %t", exists(file))
			}
		})
	}
}

func TestNoEditOfAFileEmptiesAReleasedVolume(t *testing.T) {
	n := newNode(t)
	volume, _ := n.disk("disk", "")
	n.apply(store.Directory, volume)
	n.apply(store.API, parseClaim(t, "data", ""))
	file := n.useAndDelete()
	volume = volume.DeepCopy()
	volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRecycle
	n.apply(store.Directory, volume)
	n.wantVolume("disk", "Released data")
	wantFile(t, file, "kept")
}

func TestAClaimThatCameBeforeItsVolumeKeepsItsFolderOnlyIfThatIsUsed(t *testing.T) {
	n := newNode(t)
	n.apply(store.API, parseClaim(t, "data", ""), parseClaim(t, "empty", ""), parseClaim(t, "filled", ""))
	n.start(podMounting(t, "web", dataClaim))
	write(t, n.claimData("shop", "filled")+"/file", "kept")
	a, _ := n.disk("a", "")
	b, _ := n.disk("b", "")
	n.apply(store.API, a, b)
	n.wantVolume("a", "Bound empty")
	n.wantVolume("b", "Available")
	wantFile(t, n.claimData("shop", "filled")+"/file", "kept")
}

func TestAClassMayHaveItsClaimsWaitForAPod(t *testing.T) {
	n, pod := newNode(t), podMounting(t, "web", dataClaim)
	volume, _ := n.disk("disk", "")
	n.apply(store.API, volume, parseClaim(t, "data", ""), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: kinds.NoProvisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	must(t, n.Preflight(pod))
	n.wantClaim(v1.ClaimPending, "WaitForFirstConsumer")
	n.start(pod)
	n.wantVolume("disk", "Bound data")
}

func TestAnEphemeralVolumeHasAClaimOfItsOwn(t *testing.T) {
	n, pod := newNode(t), podMounting(t, "web", "ephemeral: {volumeClaimTemplate: {spec: {volumeName: disk}}}")
	wantError(t, n.SetUp(pod), `"web-v" is Pending`)
	volume, path := n.disk("disk", "")
	n.apply(store.API, volume)
	n.loseStore()
	n.completeStore()
	if got := n.start(pod)[0].Source; got != path {
		t.Errorf("the pod has %s, want %s", got, path)
	}
	claim, _ := n.cfg.Store.Claims.Declared.Get("shop", "web-v")
	wantError(t, n.ServeDeletion(t.Context(), &request.Write{Served: claim}, nil), "goes with its pod")
	wantError(t, n.SetUp(podMounting(t, "other", "persistentVolumeClaim: {claimName: web-v}")), "only its own pod")
	must(t, n.TearDown(pod.UID))
	n.settled()
	n.wantVolume("disk", "Released web-v")

	n.apply(store.API, parseClaim(t, "web-v", "storageClassName: null"))
	write(t, n.claimData("shop", "web-v")+"/file", "kept")
	wantError(t, n.SetUp(pod), "was not created for pod shop/web")
	must(t, n.TearDown(pod.UID))
	wantFile(t, n.claimData("shop", "web-v")+"/file", "kept")
}

func TestNoClaimEverFindsAnothersDataOrLosesItsOwn(t *testing.T) {
	readBack := 0
	for seed := range uint64(4) {
		n, random := newNode(t), rand.New(rand.NewPCG(seed, 0))
		var volumes []store.Object
		for i := range 6 {
			volume, _ := n.disk(fmt.Sprint("v", i), "persistentVolumeReclaimPolicy: "+[]string{"Retain", "Recycle"}[i%2])
			volumes = append(volumes, volume)
		}
		written := map[string]string{}
		for step := range 40 {
			n.apply(store.Directory, volumes...)
			name := fmt.Sprint("c", random.IntN(4))
			claim, declared := n.cfg.Store.Claims.Declared.Get("shop", name)
			switch random.IntN(6) {
			case 0:
				n.restart()
			case 1:
				n.loseStore()
				n.sync()
			case 2:
				if delete(written, name); declared {
					must(t, n.ServeDeletion(t.Context(), &request.Write{Served: claim}, nil))
				}
			default:
				n.apply(store.API, parseClaim(t, name, ""))
				pod := podMounting(t, "web", "persistentVolumeClaim: {claimName: "+name+"}")
				if written[name] == "" && n.SetUp(pod) != nil {
					continue
				}
				file := n.start(pod)[0].Source + "/file"
				if got, _ := os.ReadFile(file); string(got) != written[name] {
					t.Fatalf("seed %d, step %d: %s has %q, want %q", seed, step, name, got, written[name])
				}
				if written[name] != "" {
					readBack++
				}
				written[name] = fmt.Sprint(name, "@", step)
				write(t, file, written[name])
				must(t, n.TearDown(pod.UID))
			}
		}
	}
	if readBack < 10 {
		t.Errorf("only %d pods came to read what an earlier one had written", readBack)
	}
}
