package cgroups

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/poll"
)

func exists(dir, name string) bool {
	return unix.Access(filepath.Join(dir, name), unix.F_OK) == nil
}

// writeFile never creates: a control file that is missing gives fs.ErrNotExist.
func writeFile(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func readFile(dir, name string) ([]byte, error) { return poll.ReadFile(filepath.Join(dir, name)) }

// readNumber reads a file that holds one number, or "max".
func readNumber(dir, name string) (int64, error) {
	text, err := readFile(dir, name)
	if err != nil {
		return 0, err
	}
	word := string(bytes.TrimSpace(text))
	if word == "max" {
		return math.MaxInt64, nil
	}
	return strconv.ParseInt(word, 10, 64)
}

// A table is the text of a file with a key and a number on each line, such as memory.stat.
type table []byte

func readTable(dir, name string) (table, error) {
	return readFile(dir, name)
}

// get returns 0 for a key that this kernel does not have.
func (t table) get(key string) int64 {
	for line := range bytes.Lines(t) {
		if len(line) > len(key) && line[len(key)] == ' ' && string(line[:len(key)]) == key {
			word, _, _ := bytes.Cut(bytes.TrimSpace(line[len(key):]), []byte(" "))
			number, _ := strconv.ParseInt(string(word), 10, 64)
			return number
		}
	}
	return 0
}

// subfolders returns the children of the cgroup in dir, and none if it is gone.
func subfolders(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !gone(err) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// readProcesses returns the processes in the cgroup in dir itself, and none if it is gone.
func readProcesses(dir string) ([]int, error) {
	text, err := readFile(dir, "cgroup.procs")
	// The processes of a threaded cgroup are listed by an ancestor.
	if err != nil && !gone(err) && !errors.Is(err, unix.EOPNOTSUPP) {
		return nil, err
	}
	var pids []int
	for word := range bytes.FieldsSeq(text) {
		// One in another PID namespace shows as 0, which to kill(2) means our own process group.
		if pid, err := strconv.Atoi(string(word)); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}
