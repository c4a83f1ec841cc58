package systemd

import (
	"context"
	"log/slog"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// maxFieldName is the longest name that journald keeps.
const maxFieldName = 64

var notInFieldName = regexp.MustCompile(`[^A-Z0-9]+`)

// NewLogHandler returns a handler that writes to the journal, or false if standard error goes
// elsewhere. Levels become priorities. Each attribute becomes a field, "pod" as POD, and is also
// appended to the message, since journalctl shows nothing else by default.
func NewLogHandler(level slog.Leveler) (slog.Handler, bool) {
	if connected, err := journal.StderrIsJournalStream(); err != nil || !connected {
		return nil, false
	}
	return newJournalHandler(level, journal.Send), true
}

type journalSender func(message string, priority journal.Priority, fields map[string]string) error

type journalHandler struct {
	level  slog.Leveler
	send   journalSender
	group  string // the open groups, each followed by a dot
	text   string // the attributes so far, as they follow the message
	fields map[string]string
}

func newJournalHandler(level slog.Leveler, send journalSender) journalHandler {
	return journalHandler{level: level, send: send, fields: map[string]string{"SYSLOG_IDENTIFIER": "minilet"}}
}

func (h journalHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level.Level()
}

func (h journalHandler) WithGroup(name string) slog.Handler {
	if name != "" {
		h.group += name + "."
	}
	return h
}

func (h journalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.fields = maps.Clone(h.fields)
	for _, attr := range attrs {
		h.text += addFields(h.fields, h.group, attr)
	}
	return h
}

func (h journalHandler) Handle(_ context.Context, record slog.Record) error {
	fields := maps.Clone(h.fields)
	message := record.Message + h.text
	for attr := range record.Attrs {
		message += addFields(fields, h.group, attr)
	}
	return h.send(message, journalPriority(record.Level), fields)
}

// addFields puts attr into fields and returns it as text for the message.
func addFields(fields map[string]string, group string, attr slog.Attr) string {
	value := attr.Value.Resolve()
	if value.Kind() == slog.KindGroup {
		if attr.Key != "" {
			group += attr.Key + "."
		}
		var text strings.Builder
		for _, member := range value.Group() {
			text.WriteString(addFields(fields, group, member))
		}
		return text.String()
	}
	if attr.Key == "" {
		return ""
	}
	key, text := group+attr.Key, value.String()
	fields[fieldName(key)] = text
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || quoted != `"`+text+`"` {
		text = quoted
	}
	return " " + key + "=" + text
}

// fieldName spells key as journald demands, and keeps it off the fields that the entry itself uses:
// a pod's priority is not the message's.
func fieldName(key string) string {
	name := notInFieldName.ReplaceAllString(strings.ToUpper(key), "_")
	if name[0] < 'A' || name[0] > 'Z' || name == "MESSAGE" || name == "PRIORITY" || name == "SYSLOG_IDENTIFIER" {
		name = "ATTR_" + name
	}
	return name[:min(len(name), maxFieldName)]
}

func journalPriority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	default:
		return journal.PriDebug
	}
}
