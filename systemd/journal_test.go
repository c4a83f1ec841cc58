package systemd

import (
	"log/slog"
	"maps"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
)

type entry struct {
	message  string
	priority journal.Priority
	fields   map[string]string
}

func recordingLogger(entries *[]entry) *slog.Logger {
	return slog.New(newJournalHandler(slog.LevelInfo, func(message string, priority journal.Priority, fields map[string]string) error {
		*entries = append(*entries, entry{message, priority, fields})
		return nil
	}))
}

func TestAttributesBecomeFieldsAndFollowTheMessage(t *testing.T) {
	var entries []entry
	log := recordingLogger(&entries)
	log.With("pod", "default/web").WithGroup("exit").Warn("Ended", "code", 1, slog.Group("last", "line", "a\nb"))
	log.Debug("Below the level")
	log.Error("Plain")
	if len(entries) != 2 {
		t.Fatalf("got %v, want two entries", entries)
	}
	for i, want := range []entry{
		{`Ended pod=default/web exit.code=1 exit.last.line="a\nb"`, journal.PriWarning,
			map[string]string{"SYSLOG_IDENTIFIER": "minilet", "POD": "default/web", "EXIT_CODE": "1", "EXIT_LAST_LINE": "a\nb"}},
		{"Plain", journal.PriErr, map[string]string{"SYSLOG_IDENTIFIER": "minilet"}},
	} {
		if got := entries[i]; got.message != want.message || got.priority != want.priority || !maps.Equal(got.fields, want.fields) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestFieldNamesAreValidAndNeverTheEntrysOwn(t *testing.T) {
	for key, want := range map[string]string{
		"container-id":          "CONTAINER_ID",
		"priority":              "ATTR_PRIORITY",
		"message":               "ATTR_MESSAGE",
		"_pid":                  "ATTR__PID",
		"2Mi":                   "ATTR_2MI",
		strings.Repeat("a", 70): strings.Repeat("A", 64),
	} {
		if got := fieldName(key); got != want {
			t.Errorf("fieldName(%q) = %q, want %q", key, got, want)
		}
	}
}
