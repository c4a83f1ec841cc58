package main

import (
	"net"
	"strings"
	"testing"
)

func TestDeadAgentsSocketIsExplained(t *testing.T) {
	a := newAgent(t)
	a.Stop()
	a.fails("get pods", "error: no agent is listening on "+a.Socket()+": start one")

	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: a.Socket()})
	must(t, err)
	dead.SetUnlinkOnClose(false)
	must(t, dead.Close())
	a.fails("logs web", "error: no agent is listening on")
	if got := a.launch("version", "").finish(); got.code != 0 || !strings.HasPrefix(got.stdout, "Client Version: ") {
		t.Errorf("version without an agent: %+v", got)
	}

	a.Start()
	if got := a.launch("version", "").finish(); !strings.Contains(got.stdout, "Server Version: v9.9.9\n") {
		t.Errorf("version: %+v", got)
	}
}
