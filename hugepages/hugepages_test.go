package hugepages

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	twoMi = 2 << 20
	oneGi = 1 << 30
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func setCount(t *testing.T, s sysfs, pageSize int64, name string, count int64) {
	t.Helper()
	must(t, os.WriteFile(s.file(pageSize, name), []byte(strconv.FormatInt(count, 10)+"\n"), 0o600))
}

func fixture(t *testing.T, pools ...Pool) sysfs {
	t.Helper()
	s := sysfs(t.TempDir())
	for _, pool := range pools {
		must(t, os.Mkdir(s.file(pool.PageSize, ""), 0o700))
		setCount(t, s, pool.PageSize, "nr_hugepages", pool.Total)
		setCount(t, s, pool.PageSize, "free_hugepages", pool.Free)
		setCount(t, s, pool.PageSize, "surplus_hugepages", 0)
	}
	return s
}

func TestPoolsBecomeCapacityWithoutSurplusPages(t *testing.T) {
	s := fixture(t, Pool{oneGi, 0, 0}, Pool{twoMi, 40, 8}, Pool{64 << 10, 16, 16})
	setCount(t, s, twoMi, "surplus_hugepages", 8)
	pools, err := s.pools()
	if want := []Pool{{64 << 10, 16, 16}, {twoMi, 32, 8}, {oneGi, 0, 0}}; err != nil || !slices.Equal(pools, want) {
		t.Fatalf("pools = %v, %v; want %v", pools, err, want)
	}
	got := map[v1.ResourceName]string{}
	for name, amount := range Capacity(pools) {
		got[name] = amount.String()
	}
	if want := (map[v1.ResourceName]string{"hugepages-64Ki": "1Mi", "hugepages-2Mi": "64Mi", "hugepages-1Gi": "0"}); !maps.Equal(got, want) {
		t.Errorf("capacity = %v, want %v", got, want)
	}
}

func TestAKernelWithoutHugepagesHasNoPools(t *testing.T) {
	if pools, err := sysfs(filepath.Join(t.TempDir(), "missing")).pools(); err != nil || len(pools) != 0 {
		t.Errorf("pools = %v, %v", pools, err)
	}
}

func TestReserveOnlyGrowsPoolsThatExist(t *testing.T) {
	s := fixture(t, Pool{twoMi, 8, 8})
	for _, step := range []struct{ ask, want int64 }{{4, 8}, {16, 16}, {-1, 16}} {
		if got, err := s.reserve(twoMi, step.ask); err != nil || got != step.want {
			t.Errorf("reserve(%d) = %d, %v; want %d", step.ask, got, err, step.want)
		}
	}
	if _, err := s.reserve(oneGi, 1); err == nil || !strings.Contains(err.Error(), "hugepages-1Gi: the kernel has no pages of that size") {
		t.Errorf("reserving a size that the kernel lacks gave %v", err)
	}
}

func TestWatchTellsOfNewCapacityButNotOfUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fixture(t, Pool{twoMi, 8, 8})
		totals := make(chan int64, 10)
		go s.watch(t.Context(), func(pools []Pool) { totals <- pools[0].Total })
		if got := <-totals; got != 8 {
			t.Fatalf("first total = %d", got)
		}
		setCount(t, s, twoMi, "free_hugepages", 2)
		time.Sleep(3 * watchInterval)
		synctest.Wait()
		setCount(t, s, twoMi, "nr_hugepages", 12)
		if got := <-totals; got != 12 {
			t.Errorf("second total = %d", got)
		}
	})
}

func TestPageSizeOfAMedium(t *testing.T) {
	for _, test := range []struct {
		medium            v1.StorageMedium
		requests          []string // of 2Gi each, one to a container
		pageSize, request int64
		problem           string
	}{
		{medium: "HugePages", requests: []string{"2Mi", "2Mi"}, pageSize: twoMi, request: 4 * oneGi},
		{medium: "HugePages-1Gi", requests: []string{"2Mi", "1Gi"}, pageSize: oneGi, request: 2 * oneGi},
		{medium: "HugePages-2048Ki", requests: []string{"2Mi"}, pageSize: twoMi, request: 2 * oneGi},
		{medium: "HugePages", requests: []string{"2Mi", "1Gi"}, problem: "ambiguous"},
		{medium: "HugePages", problem: "needs a hugepages-<size> request"},
		{medium: "HugePages-1Gi", requests: []string{"2Mi"}, problem: "needs a hugepages-1Gi request"},
		{medium: "HugePages-big", requests: []string{"2Mi"}, problem: "names no page size"},
	} {
		pod := &v1.Pod{}
		for _, size := range test.requests {
			pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Resources: v1.ResourceRequirements{
				Requests: v1.ResourceList{v1.ResourceName("hugepages-" + size): resource.MustParse("2Gi")},
			}})
		}
		pageSize, request, err := PageSize(pod, test.medium)
		if pageSize != test.pageSize || request != test.request ||
			(err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%+v: got %d, %d, %v", test, pageSize, request, err)
		}
	}
}
