//go:build vm

package hugepages

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/testhost"
)

func TestEachPoolMountsForAnyUserUpToItsSize(t *testing.T) {
	testhost.Require(t)
	pools, err := Pools()
	must(t, err)
	if len(pools) == 0 || pools[0].Free < 2 {
		t.Fatalf("the guest has too few hugepages: %+v", pools)
	}
	for _, pool := range pools {
		if pool.Free > 0 {
			t.Run(quantity(pool.PageSize).String(), func(t *testing.T) { useMount(t, pool) })
		}
	}
}

func useMount(t *testing.T, pool Pool) {
	dir := filepath.Join(t.TempDir(), "volume")
	must(t, os.Chmod(filepath.Dir(filepath.Dir(dir)), 0o755))
	must(t, Mount(dir, pool.PageSize, pool.PageSize))
	t.Cleanup(func() {
		must(t, unix.Unmount(dir, 0))
		if after, err := kernel.pool(pool.PageSize); err != nil || after != pool {
			t.Errorf("after one unmount the pool is %+v (%v), want %+v", after, err, pool)
		}
	})
	touch := exec.Command("touch", filepath.Join(dir, "pages"))
	touch.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
	must(t, touch.Run())

	must(t, Mount(dir, pool.PageSize, pool.PageSize))
	if Mount(dir, 2*pool.PageSize, 0) == nil {
		t.Error("a mount of another page size was accepted")
	}
	file, err := os.OpenFile(filepath.Join(dir, "pages"), os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	mapPages := func(pages int64) ([]byte, error) {
		return unix.Mmap(int(file.Fd()), 0, int(pages*pool.PageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if _, err := mapPages(2); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("mapping more than the mount's size gave %v", err)
	}
	page, err := mapPages(1)
	must(t, err)
	page[0] = 1
	must(t, unix.Munmap(page))
}
