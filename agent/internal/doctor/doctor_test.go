package doctor

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/minilet/minilet/agent/internal/cidrs"
	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/hugepages"
)

type examined struct {
	Config
	hostFacts
}

func healthyHost() *examined {
	return &examined{
		Config{CgroupDriver: cgroups.Systemd},
		hostFacts{
			containerdVersion: "1.6.20~ds1", systemd: true, cgroupVersion: 2, controllers: []string{"cpu", "memory", "pids", "hugetlb"},
			resolvers:   []netip.AddrPort{netip.MustParseAddrPort("10.86.0.53:53")},
			programs:    []program{{role: "shim", ifMissing: fault, path: "/bin/shim"}},
			pools:       []hugepages.Pool{{PageSize: 2 << 20, Total: 4, Free: 4}},
			directories: []directory{{flag: "manifests", mode: fs.ModeDir | 0o755}},
		},
	}
}

func TestDoctorNamesEachProblemAloneAndWithAFix(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*examined)
		want   string
	}{
		"resolver is a Service": {func(h *examined) {
			h.Ranges = []cidrs.NamedRange{{Range: cidrs.Range{CIDR: netip.MustParsePrefix("10.86.0.0/16")}}}
		}, "warn dns"},
		"unreadable resolv.conf": {func(h *examined) { h.resolversErr = fs.ErrPermission }, "warn dns"},
		"own CNI":                {func(h *examined) { h.CNIConfDir = "/etc/cni/net.d" }, "warn network-policy"},
		"own CNI that enforces": {func(h *examined) {
			h.CNIConfDir, h.CNIEnforcesPolicy, h.bridgeNetfilterErr = "/etc/cni/net.d", true, fs.ErrNotExist
		}, ""},
		"no br_netfilter":       {func(h *examined) { h.bridgeNetfilterErr = fs.ErrNotExist }, "warn network-policy"},
		"healthy":               {func(*examined) {}, ""},
		"containerd 2":          {func(h *examined) { h.containerdVersion = "v2.4.2" }, ""},
		"accounted swap":        {func(h *examined) { h.swapBytes, h.swapAccounted = 1, true }, ""},
		"bad setting":           {func(h *examined) { h.Invalid = errors.New("max-pods: must be at least 1") }, "FAULT config"},
		"containerd down":       {func(h *examined) { h.containerdErr = fs.ErrNotExist }, "FAULT containerd"},
		"not root":              {func(h *examined) { h.containerdErr = fs.ErrPermission }, "warn containerd"},
		"old containerd":        {func(h *examined) { h.containerdVersion = "1.4.13" }, "FAULT containerd"},
		"no shim":               {func(h *examined) { h.programs[0].path = "" }, "FAULT shim"},
		"no plugin":             {func(h *examined) { h.missingPlugins = []string{"bridge"} }, "FAULT cni"},
		"no systemd":            {func(h *examined) { h.systemd = false }, "FAULT cgroups"},
		"no memory controller":  {func(h *examined) { h.controllers[1] = "io" }, "FAULT cgroups"},
		"no hugetlb controller": {func(h *examined) { h.controllers[3] = "io" }, "warn hugepages"},
		"no such page size":     {func(h *examined) { h.ReserveHugepages = map[int64]int64{1 << 30: 1} }, "FAULT hugepages"},
		"unaccounted swap":      {func(h *examined) { h.swapBytes = 1 }, "warn swap"},
		"open directory":        {func(h *examined) { h.directories[0].mode |= 0o002 }, "FAULT manifests"},
		"file for a directory":  {func(h *examined) { h.directories[0].mode = 0o644 }, "FAULT manifests"},
	} {
		host := healthyHost()
		test.change(host)
		var got string
		for _, found := range diagnose(host.Config, host.hostFacts) {
			if found.severity != healthy {
				got += string(found.severity) + " " + found.subject
			}
			if (found.fix == "") != (found.severity == healthy) {
				t.Errorf("%s: a problem, and only a problem, has a fix: %+v", name, found)
			}
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestDoctorLooksForThePluginsOfTheConfiguredNetwork(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"ptp":         "",
		"10.conflist": `{"cniVersion":"1.0.0","name":"n","plugins":[{"type":"ptp","ipam":{"type":"dhcp"}}]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, missing, err := inspectCNI(Config{CNIConfDir: dir, CNIBinDirs: []string{dir}}); err != nil || !slices.Equal(missing, []string{"dhcp"}) {
		t.Errorf("got %v, %v; want only dhcp missing", missing, err)
	}
}

func TestDoctorFindsAStateDirectoryThatTheAgentWouldRefuse(t *testing.T) {
	for folder, want := range map[string]severity{"images/old": healthy, "hub/tokens": healthy, "postgres/base": fault} {
		state := t.TempDir()
		if err := os.MkdirAll(filepath.Join(state, folder), 0o700); err != nil {
			t.Fatal(err)
		}
		all := statDirectories(Config{StateDir: state, OwnDirs: []string{state + "/images", state + "/hub"}})
		i := slices.IndexFunc(all, func(d directory) bool { return d.flag == "state-dir" })
		if i < 0 {
			t.Fatalf("the state directory is not among %+v", all)
		}
		if found := checkDirectory(all[i]); found.severity != want {
			t.Errorf("with %s: %+v", folder, found)
		}
	}
}
