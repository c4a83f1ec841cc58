//go:build privileged

package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// idleWindow is longer than the period of each of the agent's polls of its disks, memory and network.
const idleWindow = 12 * time.Second

const idleWorkload = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
      containers:
      - name: main
        image: %s
        command: [/testapp, main, http=80, wait]
        volumeMounts: [{name: token, mountPath: /token}]
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}
        livenessProbe: {exec: {command: [/testapp, probe]}, periodSeconds: 3, timeoutSeconds: 30}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: never}, spec: {suspend: true, schedule: "@every 1s",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "%[1]s"}]}}}}}}`

func TestIdleAgentWritesNothingToTheStateDisk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("web.yaml", fmt.Sprintf(idleWorkload, testhost.Image))
		renewLease := func() {
			lease := `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}, spec: {holderIdentity: me, renewTime: %q}}`
			n.Minilet("apply", "-f", n.WriteFile("lease.yaml", fmt.Sprintf(lease, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))))
		}
		renewLease()
		n.AwaitPage("http://"+testhost.NodeIP+":30080", "main")
		n.Minilet("wait", "deploy/web", "--for=condition=Available", "--timeout=80s")

		// What the start has yet to save may spoil a window. A regular write spoils them all.
		var written []string
		for range 3 {
			if written = firstWrites(t, n.StateDir, func() { renewLease(); n.Minilet("get", "pods,services,nodes,events") }); len(written) == 0 {
				return
			}
			t.Log("written:", written)
		}
		t.Errorf("the idle agent keeps writing:\n%s", strings.Join(written, "\n"))
	})
}

// firstWrites watches a tree for idleWindow, and calls use regularly meanwhile. After a write it waits only for those that
// follow from the same cause.
func firstWrites(t *testing.T, root string, use func()) (written []string) {
	const sameCause = time.Second
	watcher, err := fsnotify.NewWatcher()
	must(t, err)
	defer watcher.Close()
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return watcher.Add(path)
	}))
	uses := time.Tick(2 * time.Second)
	for end := time.After(idleWindow); ; {
		select {
		case event := <-watcher.Events:
			if written = append(written, event.String()); len(written) == 1 {
				end = time.After(sameCause)
			}
		case err := <-watcher.Errors:
			t.Fatal(err)
		case <-uses:
			use()
		case <-end:
			return written
		}
	}
}
