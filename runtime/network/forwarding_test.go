package network

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestHostChangesOfVersion1OpenWholeAndLaterOnesAreRefused(t *testing.T) {
	const record = `{"version":%d,"bootID":%q,"forwarding":{"ipv4":{"links":["eth1"],"natRules":2}},"earlier":{"/proc/sys/a":"0"}}`
	load := func(version int) (*hostChanges, error) {
		return loadHostChanges(writeFile(t, t.TempDir()+"/host.json", fmt.Sprintf(record, version, readSysctl("/proc/sys/kernel/random/boot_id"))))
	}
	got, err := load(1)
	if err != nil {
		t.Fatal(err)
	}
	differences := cmp.Diff(map[family]beforeForwarding{ipv4: {Links: []string{"eth1"}, NATRules: 2}}, got.Forwarding) +
		cmp.Diff(map[string]string{"/proc/sys/a": "0"}, got.Earlier)
	if differences != "" {
		t.Error(differences)
	}
	if _, err := load(2); err == nil || !strings.Contains(err.Error(), "has version 2") {
		t.Errorf("version 2 gives %v", err)
	}
}
