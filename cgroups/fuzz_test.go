package cgroups

import (
	"path"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

// FuzzPodFolder checks that a pod is found again by its cgroup's name, under any root and either driver.
func FuzzPodFolder(f *testing.F) {
	f.Add("edge/my-pods_1", "0f3c-a_b.slice")
	f.Fuzz(func(t *testing.T, rootName, uid string) {
		root, err := parseRoot(rootName)
		if err != nil || checkUID(types.UID(uid)) != nil {
			return
		}
		for _, driver := range []Driver{Cgroupfs, Systemd} {
			parent, folder := path.Split(driver.path(root.child(podPrefix + uid)))
			if got, ok := driver.podUID(root, folder); !ok || string(got) != uid || parent != driver.path(root)+"/" {
				t.Errorf("%s: %s%s belongs to %q, want %q", driver, parent, folder, got, uid)
			}
		}
	})
}
