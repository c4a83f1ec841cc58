package main

import (
	"maps"
	"strings"
	"testing"
)

func TestThresholdsReplaceTheDefaultsHoweverTheyAreWritten(t *testing.T) {
	want := map[string]string{"memory.available": "1Gi", "memory.stall": "20%"}
	for _, c := range []struct {
		file string
		args []string
	}{
		{file: "eviction-hard: {memory.available: 1Gi, memory.stall: 20%}"},
		{file: "eviction-hard:\n- memory.available<1Gi\n- memory.stall>20%"},
		{file: "eviction-hard: memory.available < 1Gi, memory.stall > 20%"},
		{file: "eviction-hard: pid.available<5", args: []string{"--eviction-hard=memory.available<2Gi,memory.stall>20%", "--eviction-hard=memory.available<1Gi"}},
	} {
		if config, err := configFrom(t, c.file, c.args...); err != nil || !maps.Equal(config.Eviction.Hard, want) {
			t.Errorf("%+v gives %v, %v", c, config.Eviction.Hard, err)
		}
	}
	if config, err := configFrom(t, ""); err != nil || len(config.Eviction.Hard) != 5 {
		t.Errorf("the defaults are %v, %v", config.Eviction.Hard, err)
	}
	if config, err := configFrom(t, "", "--eviction-hard="); err != nil || len(config.Eviction.Hard) != 0 {
		t.Errorf("an empty value leaves %v, %v", config.Eviction.Hard, err)
	}
}

func TestBadThresholdSaysHowToWriteIt(t *testing.T) {
	for value, want := range map[string]string{
		"memory.available":     "such as memory.available<100Mi",
		"memory.available>1Gi": "write memory.available<",
		"memory.stall<5%":      "write memory.stall>",
		"memory.avail<1Gi":     "is not one of the signals",
	} {
		if _, err := configFrom(t, "", "--eviction-hard="+value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}
