package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	v1 "k8s.io/api/core/v1"
)

// ownHostsFile, in the sandbox, is the part of /etc/hosts that comes from the pod's spec and addresses.
const ownHostsFile = "hosts.own"

// RewriteHosts brings a pod's /etc/hosts up to date with Config.ExtraHosts. It does nothing for a pod that is not connected.
func (m *Manager) RewriteHosts(pod *v1.Pod) error {
	m.hostsLock.Lock()
	defer m.hostsLock.Unlock()
	d := m.dir(pod.UID)
	hosts, err := os.ReadFile(d.Path(ownHostsFile))
	if err == nil {
		if m.cfg.ExtraHosts != nil {
			hosts = append(hosts, m.cfg.ExtraHosts(pod)...)
		}
		err = overwriteLines(d.Path("hosts"), hosts)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("write the pod's /etc/hosts: %w", err)
	}
	return nil
}

// overwriteLines keeps the inode, which containers have mounted. A reader sees blank lines past the new end, never
// half of an old one.
func overwriteLines(path string, content []byte) error {
	const longestPadding = 1 << 20 // a container can have made the file any length
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	old, err := file.Stat()
	if err == nil {
		surplus := min(max(old.Size()-int64(len(content)), 0), longestPadding)
		_, err = file.Write(append(content, bytes.Repeat([]byte{'\n'}, int(surplus))...))
	}
	return errors.Join(err, file.Truncate(int64(len(content))), file.Close())
}
