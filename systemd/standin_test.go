//go:build vm

package systemd_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minilet/minilet/systemd"
)

const (
	standInArgument = "stand-in"
	farewellFile    = "/var/tmp/farewell.json"
)

// beneathAgent is what must still be there while the agent stops its pods.
var beneathAgent = []string{"minilet-c1.scope", "minilet-pod1.slice", "minilet-containerd.scope", "containerd.service"}

// farewell is what the stand-in saw when it was stopped.
type farewell struct {
	ShuttingDown bool
	States       []string // of beneathAgent
}

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != standInArgument {
		os.Exit(m.Run())
	}
	if err := standIn(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// standIn takes the agent's place in the real unit. SIGUSR1 makes it hang.
func standIn() error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1)
	if handler, ok := systemd.NewLogHandler(slog.LevelInfo); ok {
		slog.New(handler).Warn("Started", "pod", "default/web")
	}
	hung, hang := context.WithCancel(context.Background())
	defer hang()
	go systemd.Watchdog(context.Background(), func(context.Context) error { return hung.Err() })
	systemd.Ready("started")
	for {
		switch <-signals {
		case syscall.SIGHUP:
			systemd.Reloading()
			systemd.Ready("reloaded")
		case syscall.SIGUSR1:
			hang()
		default:
			return sayFarewell()
		}
	}
}

func sayFarewell() error {
	systemd.Stopping(time.Minute)
	f := farewell{ShuttingDown: systemd.HostShuttingDown(context.Background())}
	if f.ShuttingDown {
		time.Sleep(3 * time.Second) // The pods' grace period, in which a unit out of order would be stopped.
	}
	states, _ := exec.Command("systemctl", append([]string{"is-active"}, beneathAgent...)...).Output()
	f.States = strings.Fields(string(states))
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return os.WriteFile(farewellFile, data, 0o600)
}
