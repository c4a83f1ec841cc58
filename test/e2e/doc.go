// Package e2e tests minilet as its users meet it: the real program, a real containerd, manifests in a
// folder and the CLI. Each test has a node of its own, from test/internal/node. Run them with
//
//	make test-privileged PKG=./test/e2e RUN=TestName
package e2e
