package systemd

import "testing"

func TestStatusCannotAddAField(t *testing.T) {
	if got, want := statusField("2 pods\nREADY=1"), "STATUS=2 pods READY=1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
