package manifest

import (
	"context"
	"testing"
)

func TestWatchIsAtWorkWhileItDeliversAndAtRestAfterwards(t *testing.T) {
	const noPatience = -1 // any work counts as a hang
	d, err := NewDirectory(t.TempDir(), t.TempDir(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err = d.Watch(ctx, func(Update) {
		if d.Pulse.Check("manifest", noPatience) == nil {
			t.Error("a delivery that hangs would go unnoticed")
		}
		stop()
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Pulse.Check("manifest", noPatience); err != nil {
		t.Error(err)
	}
}
