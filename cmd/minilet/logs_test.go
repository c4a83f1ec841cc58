package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/agenttest/fake"
)

func TestLogsPassesOnItsOptions(t *testing.T) {
	a := agentWithPods(t)
	pair := fake.ReadyPod("pair")
	pair.Spec.InitContainers = []v1.Container{{Name: "setup"}}
	pair.Spec.Containers = append(pair.Spec.Containers, v1.Container{Name: "proxy"})
	a.Pods.Put(pair)
	a.Node.OnLogs = func(_ context.Context, options v1.PodLogOptions, w io.Writer) error {
		return json.NewEncoder(w).Encode(options)
	}
	a.prints("logs pod/web", `{"container":"app"}`)
	a.prints("logs pair -c setup -p --tail=0 --since=1500ms --timestamps --limit-bytes=9",
		`{"container":"setup","previous":true,"sinceSeconds":2,"timestamps":true,"tailLines":0,"limitBytes":9}`)
	a.prints("logs pair proxy --since-time=2026-01-02T04:04:05+01:00", `{"container":"proxy","sinceTime":"2026-01-02T03:04:05Z"}`)
	a.launch("logs pair", "").expect(outcome{
		stdout: lines(`{"container":"app"}`), stderr: lines(`Defaulted container "app" out of: app, proxy, setup (init)`),
	})
	a.fails("logs pair -c db", "container db is not valid for pod pair out of: app, proxy, setup")
	a.fails("logs gone", `pods "gone" not found`)
	a.fails("logs web --tail=-2", "--tail must be")
}

func TestFollowedLogArrivesLineByLineAndNeverFailsSilently(t *testing.T) {
	a := agentWithPods(t)
	seen := make(chan struct{})
	a.Node.OnLogs = func(_ context.Context, options v1.PodLogOptions, w io.Writer) error {
		if options.Previous {
			return apierrors.NewBadRequest("no previous run")
		}
		fmt.Fprintln(w, "first")
		<-seen
		return errors.New("disk failure")
	}
	a.fails("logs web -p", "Error from server (BadRequest): no previous run")
	logs := a.launch("logs web -f", "")
	logs.expectLine("first")
	close(seen)
	logs.expect(outcome{stderr: "error: the log of web/app broke off: unexpected EOF\n", code: 1})
}
