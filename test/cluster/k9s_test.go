//go:build cluster

package cluster

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/creack/pty"

	"github.com/minilet/minilet/test/internal/node"
)

func TestK9sListsPodsAndNodesAndShowsLogs(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		pod := u.ApplyPod("web", `containers: [{name: main, args: ["log=1", "await=more", "log=2", wait]}]`)
		pod.Await(node.Ready)
		u.WriteFile("config/k9s/config.yaml", "k9s: {skipLatestRevCheck: true}") // it would ask GitHub

		cmd := u.client("k9s", "--splashless", "--logFile", u.WriteFile("k9s.log", ""))
		cmd.Env = append(cmd.Env, "TERM=xterm", "LANG=C.UTF-8")
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: screenRows, Cols: screenColumns})
		u.must(err)
		defer terminal.Close()
		k9s := &screen{u: u, terminal: terminal}
		go func() { _, _ = io.Copy(k9s, terminal) }() // a terminal ends in EIO

		k9s.await(`pods\(\w+\)\[1\]`, `web .* 1/1 +Running`)
		k9s.press("l")
		k9s.await(`Logs\(default/web`, "line 1")
		pod.Switch("more", true)
		k9s.await("line 2")

		k9s.press(":nodes\r")
		k9s.await(`nodes\(all\)\[1\]`, `node-1 +Ready`)
		k9s.press(":quit\r")
		u.must(cmd.Wait())
	})
}

const screenRows, screenColumns = 40, 200

// terminalOutput is one thing that a program sends to a terminal: a move of the cursor, another escape sequence, or a character.
var terminalOutput = regexp.MustCompile(`(?s)\x1b\[(\d+);(\d+)H|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b]*(?:\a|\x1b\\)|\x1b[()]?.|(.)`)

// screen is as much of a terminal as k9s needs, which draws by moving the cursor and writing only the cells that change.
type screen struct {
	u        *kubectlUser
	terminal *os.File

	mutex  sync.Mutex
	output []byte
}

func (s *screen) Write(output []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.output = append(s.output, output...)
	return len(output), nil
}

func (s *screen) String() string {
	s.mutex.Lock()
	output := string(s.output)
	s.mutex.Unlock()
	cells := []rune(strings.Repeat(strings.Repeat(" ", screenColumns)+"\n", screenRows))
	row, column := 1, 1
	for _, match := range terminalOutput.FindAllStringSubmatch(output, -1) {
		if match[1] != "" {
			row, column = must(strconv.Atoi(match[1])), must(strconv.Atoi(match[2]))
		} else if match[3] >= " " && row <= screenRows && column <= screenColumns {
			cells[(row-1)*(screenColumns+1)+column-1], _ = utf8.DecodeRuneInString(match[3])
			column++
		}
	}
	return string(cells)
}

func (s *screen) press(keys string) {
	s.u.t.Helper()
	_, err := io.WriteString(s.terminal, keys)
	s.u.must(err)
}

// await waits until the screen shows something like each pattern.
func (s *screen) await(patterns ...string) {
	s.u.t.Helper()
	s.u.Eventually(func() error {
		shown := s.String()
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(shown) {
				return fmt.Errorf("k9s shows nothing like %q:\n%s\n%s", pattern, shown, s.u.ReadFile(s.u.Dir+"/k9s.log"))
			}
		}
		return nil
	})
}
