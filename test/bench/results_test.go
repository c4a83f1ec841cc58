package bench

import (
	"encoding/xml"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func besideKubelet(target Target, samples ...float64) *Results {
	return &Results{Readings: []Reading{
		{Measure: "a < b", Subject: "minilet", Unit: "s", Samples: samples, Targets: []Target{target}},
		{Measure: "a < b", Subject: "kubelet", Unit: "s", Samples: []float64{1, 2, 9}},
	}}
}

func TestMediansAreJudgedAgainstTheirTargets(t *testing.T) {
	for want, results := range map[string]*Results{
		"| 3.00 s | 1.00 to 90.0 | 3 | 1.50 × kubelet, at most 1.5: met |":    besideKubelet(Target{1.5, "kubelet"}, 90, 3, 1),
		"| 3.50 s | 3.00 to 4.00 | 2 | 1.75 × kubelet, at most 1.5: MISSED |": besideKubelet(Target{1.5, "kubelet"}, 3, 4),
		"| 1234 s |  | 1 | at most 0.5 × podman: not judged |":                besideKubelet(Target{0.5, "podman"}, 1234),
		"| 0.0123 s |  | 1 | at most 0 s: MISSED |":                           besideKubelet(Target{}, 0.01234),
		"| 0 s |  | 1 | at most 0 s: met |":                                   besideKubelet(Target{}, 0),
	} {
		if got := results.Markdown(); !strings.Contains(got, want) {
			t.Errorf("the table lacks %q:\n%s", want, got)
		}
		if got := results.Missed(); got != strings.Count(want, "MISSED") {
			t.Errorf("%q counts as %d misses", want, got)
		}
	}
}

func TestSavedRunReplacesEarlierReadings(t *testing.T) {
	path, later := filepath.Join(t.TempDir(), "results.json"), besideKubelet(Target{Limit: 1}, 7)
	if err := (&Results{Readings: later.Readings[:1]}).Save(path); err != nil {
		t.Fatal(err)
	}
	loaded, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	merged := besideKubelet(Target{}, 5)
	if merged.Merge(loaded); !reflect.DeepEqual(merged, later) {
		t.Errorf("got %+v, want %+v", merged, later)
	}
}

func TestChartBarsAreProportionalToMedians(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	if err := xml.Unmarshal([]byte(besideKubelet(Target{}, 0.5).Chart()), &chart); err != nil {
		t.Fatal(err)
	}
	if len(chart.Bars) != 2 || chart.Bars[1].Width != 4*chart.Bars[0].Width {
		t.Errorf("medians of 0.5 and 2 give the bars %v", chart.Bars)
	}
}
