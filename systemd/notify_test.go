package systemd

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"testing"
)

func TestStatusCannotAddAField(t *testing.T) {
	if got, want := statusField("2 pods\nREADY=1"), "STATUS=2 pods READY=1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWatchdogIsPettedOnlyWhileTheAgentAnswers(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "notify")
	manager, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "4000")
	t.Setenv("WATCHDOG_PID", "")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	answers := []string{"well", "hung", "well", "gone"}
	Watchdog(ctx, func(check context.Context) error {
		if len(answers) == 0 {
			return ctx.Err()
		}
		answer := answers[0]
		answers = answers[1:]
		Status(answer)
		switch answer {
		case "hung":
			<-check.Done()
			return check.Err()
		case "gone":
			stop()
			return errors.New("gone")
		}
		return nil
	})

	var heard []string
	for buffer := make([]byte, 64); !slices.Contains(heard, "STATUS=gone"); {
		size, _, err := manager.ReadFrom(buffer)
		if err != nil {
			t.Fatal(err)
		}
		heard = append(heard, string(buffer[:size]))
	}
	if want := []string{"STATUS=well", "WATCHDOG=1", "STATUS=hung", "STATUS=well", "WATCHDOG=1", "STATUS=gone"}; !slices.Equal(heard, want) {
		t.Errorf("systemd heard %q, want %q", heard, want)
	}
}
