//go:build privileged

package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func applyConfigMap(n *node.Node, name, data string) {
	n.Apply("configmap-"+name+".yaml", fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: %s", name, data))
}

func applySecret(n *node.Node, name, data string) {
	n.Apply("secret-"+name+".yaml", fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: %s", name, data))
}

func TestMountedConfigurationFollowsItsFilesInOneStep(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyConfigMap(n, "app", `{a: "0", b: "0", old: x}`)
		applySecret(n, "login", `{password: first}`)
		pod := n.ApplyPod("web", `
			containers:
			- name: main
			  args: [wait]
			  env: [{name: A, valueFrom: {configMapKeyRef: {name: app, key: a}}}]
			  volumeMounts:
			  - {name: config, mountPath: /config}
			  - {name: config, mountPath: /etc/a, subPath: a}
			  - {name: secret, mountPath: /config/secret}
			  - {name: all, mountPath: /all}
			- name: reader # A newer a beside an older b would show an update that is half done, and so would the reverse.
			  command: [sh, -c, 'cd /config; until test "$a" = 5; do read a <a; read b <b; read c <a; test $a -le $b -a $b -le $c || echo torn; usleep 1000; done; echo done; exec sleep 1000']
			  volumeMounts: [{name: config, mountPath: /config}]
			volumes:
			- {name: config, configMap: {name: app}}
			- {name: secret, secret: {secretName: login, defaultMode: 0400}}
			- name: all
			  projected:
			    sources:
			    - configMap: {name: app, items: [{key: b, path: deep/b, mode: 0440}]}
			    - secret: {name: login}
			    - configMap: {name: extra, optional: true}`)
		pod.Await(node.Ready)
		expectInside(t, pod, "main", answers{
			"ls /config": "a b old secret",
			"stat -Lc %a /config/a /config/secret/password /all/deep/b": "644 400 440",
			writable("/config/new"): "no",
			writable("/etc/a"):      "no",
		})

		applySecret(n, "login", `{password: second}`)
		applyConfigMap(n, "extra", `{extra: x}`)
		for version := 1; version <= 5; version++ {
			applyConfigMap(n, "app", fmt.Sprintf(`{a: "%d", b: "%[1]d", new: x}`, version))
			awaitInside(pod, "main", fmt.Sprintf("grep -q %d /all/deep/b", version))
		}
		if log := pod.AwaitLog("reader", "done"); log != "done\n" {
			t.Errorf("the reader has seen half an update:\n%s", log)
		}
		awaitInside(pod, "main", "grep -q second /config/secret/password && grep -q second /all/password && test -e /all/extra")
		expectInside(t, pod, "main", answers{"ls /config": "a b new secret", "echo $A; cat /etc/a": "0 0"})

		n.KillAgent()
		applySecret(n, "login", `{password: third}`)
		n.Remove("configmap-extra.yaml")
		n.StartAgent()
		awaitInside(pod, "main", "grep -q third /config/secret/password && ! test -L /all/extra")

		n.Remove("configmap-app.yaml")
		pod.AwaitEvent("FailedMount", `"app"`)
		expectInside(t, pod, "main", answers{"cat /config/a": "5"})
		if starts := pod.Timeline().Count("main start"); starts != 1 {
			t.Errorf("the container has started %d times", starts)
		}
	})
}

func TestPodWaitsForWhatItNamesAndSaysSo(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		env := n.ApplyPod("env", `
			containers:
			- name: main
			  args: [wait]
			  envFrom: [{configMapRef: {name: app}}]
			  env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}]`)
		volume := n.ApplyPod("volume", `
			containers: [{name: main, args: [wait], volumeMounts: [{name: login, mountPath: /login}]}]
			volumes: [{name: login, secret: {secretName: login}}]`)
		elsewhere := n.ApplyPod("other/elsewhere", `containers: [{name: main, envFrom: [{configMapRef: {name: app}}]}]`)

		expectWaiting(t, env, "main", "CreateContainerConfigError", `"app"`)
		volume.AwaitEvent("FailedMount", `"login"`)
		applyConfigMap(n, "app", `{A: "1"}`)
		applySecret(n, "login", `{user: me}`)
		volume.Await(node.Ready)
		env.AwaitEvent("Failed", "key password")
		applySecret(n, "login", `{password: open}`)
		env.Await(node.Ready)
		expectInside(t, env, "main", answers{"echo $A $PASSWORD": "1 open"})
		expectWaiting(t, elsewhere, "main", "CreateContainerConfigError", `"app"`)
	})
}

func TestSecretStaysInMemoryAndOutOfSight(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const password = "correct-horse-battery"
		applySecret(n, "login", "{password: "+password+"}")
		const env = `env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}]`
		pod := n.ApplyPod("web", `
			containers:
			- {name: main, args: [wait], volumeMounts: [{name: login, mountPath: /login}], `+env+`}
			- {name: program, command: [$(PASSWORD)], restartPolicy: Never, `+env+`}
			- {name: path, volumeMounts: [{name: login, mountPath: /x, subPathExpr: password/$(PASSWORD)}], `+env+`}
			volumes: [{name: login, secret: {secretName: login}}]`)
		pod.Await(node.Started("main"), node.Exited("program", 128), node.Waiting("path", "CreateContainerConfigError"))
		expectInside(t, pod, "main", answers{fileSystemOf("/login"): "tmpfs", "cat /login/password": password})
		for file, field := range map[string]string{"base64.yaml": "data: {a: %s}", "type.yaml": "stringData: %s", "syntax.yaml": "stringData: {a: *%s}"} {
			n.Apply(file, "apiVersion: v1\nkind: Secret\nmetadata: {name: broken}\n"+fmt.Sprintf(field, password))
			n.AwaitEvent(file, "InvalidManifest", "")
		}

		reveals := func(text string) bool {
			return strings.Contains(text, password) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(password)))
		}
		for what, text := range map[string]string{
			"the agent's log": n.AgentLog(),
			"get":             n.Minilet("get", "pods,events,manifests", "-A", "-o", "json"),
			"describe":        n.Minilet("describe", "pod", "web"),
			"get secrets":     n.Minilet("get", "secrets", "-o", "wide") + n.Minilet("describe", "secrets"),
		} {
			if reveals(text) {
				t.Errorf("%s shows the password:\n%s", what, text)
			}
		}
		for _, dir := range []string{n.StateDir, n.LogDir} {
			must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() {
					return nil // It has gone meanwhile, or holds nothing.
				}
				content, _ := os.ReadFile(path)
				if info, err := entry.Info(); err == nil && reveals(string(content)) && info.Mode().Perm()&0o077 != 0 {
					t.Errorf("%s holds the password, with mode %v", path, info.Mode())
				}
				return nil
			}))
		}
	}, node.Flags("--log-level=debug"))
}

func TestEnvironmentAndDownwardAPIDescribeThePod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyConfigMap(n, "app", `{COLOUR: red, SIZE: "9"}`)
		applySecret(n, "login", `{USER: me}`)
		const spec = `
			containers:
			- name: main
			  command: [sh, -c, 'echo "$0"; exec /testapp main wait', "$(GREETING) $(UNKNOWN) $$(NAME)"]
			  workingDir: /var/work
			  resources: {requests: {cpu: 250m}, limits: {memory: 64Mi}}
			  envFrom: [{configMapRef: {name: app}}, {secretRef: {name: login}, prefix: DB_}, {secretRef: {name: none, optional: true}}]
			  env:
			  - {name: COLOUR, value: dark $(COLOUR)}
			  - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
			  - {name: GREETING, value: hello $(NAME) $(UID)}
			  - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
			  - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
			  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
			  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
			  - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
			  - {name: CORES, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
			  - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
			  - {name: UNSET, valueFrom: {configMapKeyRef: {name: app, key: none, optional: true}}}
			  volumeMounts: [{name: info, mountPath: /info}]
			volumes:
			- name: info
			  downwardAPI:
			    items:
			    - {path: labels, fieldRef: {fieldPath: metadata.labels}}
			    - {path: cpu, resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}}`
		tier := func(tier string) func(*v1.Pod) {
			return func(pod *v1.Pod) { pod.Labels = map[string]string{"tier": tier} }
		}
		pod := n.ApplyPod("web", spec, tier("front"))
		ready := pod.Await(node.Ready)
		pod.AwaitLog("main", "hello web $(UID) $(UNKNOWN) $(NAME)\n")
		expectInside(t, pod, "main", answers{
			"echo $COLOUR $SIZE $DB_USER ${UNSET-unset}": "dark red 9 me unset",
			"echo $TIER $NODE $UID":                      "front " + node.Name + " " + string(ready.UID),
			"echo $POD_IP $HOST_IP":                      ready.Status.PodIP + " " + ready.Status.HostIP,
			"echo $CORES $MEMORY $HOME $HOSTNAME; pwd":   "1 64 /root web /var/work",
			"cat /info/labels; echo; cat /info/cpu":      `tier="front" 250`,
		})

		pod.Apply(spec, tier("back"))
		awaitInside(pod, "main", "grep -q back /info/labels")
		expectInside(t, pod, "main", answers{"echo $TIER": "front"})
	})
}
