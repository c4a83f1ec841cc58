// Package testhost serves tests that run as root in a throwaway host (test/cmd/testhost) or in the VM.
// It gives them the test image, a real containerd and a real registry, and cleans up after them.
//
// What must be built beforehand arrives in variables, which `make test-privileged` sets:
//
//	TESTHOST_COMMAND   the testhost program
//	TESTHOST_IMAGE     the test image's archive
//	TESTHOST_MINILET   the minilet program
//
// TESTHOST=1 says that the machine is disposable. Only testhost and the VM set it.
package testhost

import (
	"os"
	"testing"
)

const (
	// Image holds a static busybox and /testapp (test/cmd/testapp).
	Image = "minilet.test/testapp:1"
	// NodeIP is the address of the interface with the default route.
	NodeIP = "192.0.2.2"
)

// Require fails the test unless it runs as root on a disposable host.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv("TESTHOST") != "1" || os.Geteuid() != 0 {
		t.Fatal("this test changes the host: run it with `make test-privileged`")
	}
}

// ImageArchive returns the path of Image's OCI archive. It is shared: do not change it.
func ImageArchive(t testing.TB) string {
	t.Helper()
	return prebuilt(t, "TESTHOST_IMAGE")
}

// Minilet returns the path of the minilet program.
func Minilet(t testing.TB) string {
	t.Helper()
	return prebuilt(t, "TESTHOST_MINILET")
}

// Command returns the path of the testhost program.
func Command(t testing.TB) string {
	t.Helper()
	return prebuilt(t, "TESTHOST_COMMAND")
}

func prebuilt(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s: %v: run this test with `make test-privileged`", variable, err)
	}
	return path
}
