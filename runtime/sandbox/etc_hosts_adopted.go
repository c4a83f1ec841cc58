package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/minilet/minilet/runtime/internal/files"
)

// The release before the name server wrote the Services' names into each pod's /etc/hosts. A pod adopted from it may never
// ask the name server: its program has read resolv.conf once, or a container has written its own. And a line that went stale
// would hide the name server's answer. So the names that such a file has keep their right addresses for the pod's life.
// None is added, and no later pod has any.

const (
	namesHeading = "\n# Services. minilet rewrites this file when they change.\n"
	// namesSuffix was the same whatever the cluster's domain.
	namesSuffix = ".svc.cluster.local"
	// noAddress holds the place of one, so that a name is still known when its pod comes back.
	noAddress = "#"
	// maxHostsFile is far more than that release wrote. A container can have made the file any length.
	maxHostsFile = 4 << 20
)

// UpdateAdoptedNames takes the addresses of each name such as "web.shop" or "db-0.db.shop".
func (m *Manager) UpdateAdoptedNames(addressesOf func(name string) []netip.Addr) error {
	m.connected.mu.Lock()
	defer m.connected.mu.Unlock()
	var faults []error
	updated := map[string]string{} // the pods of a namespace have the same lines
	for uid := range m.connected.withNames {
		path := m.dir(uid).Path("hosts")
		content, err := files.ReadTail(path, maxHostsFile)
		own, names, found := strings.Cut(string(content), namesHeading)
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			faults = append(faults, err)
			continue
		case !found || len(content) == maxHostsFile:
			delete(m.connected.withNames, uid)
			continue
		case updated[names] == "":
			updated[names] = readdress(names, addressesOf)
		}
		if updated[names] != names {
			faults = append(faults, overwriteLines(path, []byte(own+namesHeading+updated[names])))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("update the names in an adopted pod's /etc/hosts: %w", err)
	}
	return nil
}

// readdress takes lines of an address, a tab, a full name and its shorter forms. It leaves others, which a container has added.
func readdress(lines string, addressesOf func(string) []netip.Addr) string {
	var out strings.Builder
	done := map[string]bool{}
	for line := range strings.Lines(lines) {
		_, names, _ := strings.Cut(line, "\t")
		full, shorter, _ := strings.Cut(names, " ")
		name, ours := strings.CutSuffix(full, namesSuffix)
		if !ours || !strings.HasPrefix(shorter, name+".svc") {
			out.WriteString(line)
			continue
		}
		if done[full] {
			continue
		}
		done[full] = true
		addresses := addressesOf(name)
		if len(addresses) == 0 {
			out.WriteString(noAddress + "\t" + names)
		}
		for _, address := range addresses {
			out.WriteString(address.String() + "\t" + names)
		}
	}
	return out.String()
}
