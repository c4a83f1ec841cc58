package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

const resultsVersion = 1

// Results is what a run has measured, and on what.
type Results struct {
	Version  int       `json:"version"`
	Setting  []string  `json:"setting"` // the machine, the programs' versions, and who was left out
	Readings []Reading `json:"readings"`
}

// Reading is the samples of one measure of one subject. Less is better.
type Reading struct {
	Measure string    `json:"measure"`
	Subject string    `json:"subject"`
	Unit    string    `json:"unit"`
	Samples []float64 `json:"samples"`
	Targets []Target  `json:"targets,omitempty"`
}

// Target is the most that a median may be.
type Target struct {
	Limit float64 `json:"limit"`
	// Of is the subject whose median of the same measure Limit multiplies. Without one, Limit is in the reading's unit.
	Of string `json:"of,omitempty"`
}

// Load reads what Save has written.
func Load(path string) (*Results, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Results
	if err := json.Unmarshal(content, &r); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if r.Version != resultsVersion {
		return nil, fmt.Errorf("%s has version %d, not %d: run `make bench` again", path, r.Version, resultsVersion)
	}
	for _, reading := range r.Readings {
		if len(reading.Samples) == 0 {
			return nil, fmt.Errorf("%s: %q of %s has no samples", path, reading.Measure, reading.Subject)
		}
	}
	return &r, nil
}

// Save writes the results as JSON.
func (r *Results) Save(path string) error {
	r.Version = resultsVersion
	content, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, append(content, '\n'), 0o644, renameio.WithTempDir(filepath.Dir(path)))
}

// Merge adds a later run, whose readings replace those of the same measure and subject.
func (r *Results) Merge(later *Results) {
	for _, fact := range later.Setting {
		r.note(fact)
	}
	for _, reading := range later.Readings {
		*r.reading(reading.Measure, reading.Subject) = reading
	}
}

func (r *Results) note(fact string) {
	if !slices.Contains(r.Setting, fact) {
		r.Setting = append(r.Setting, fact)
	}
}

func (r *Results) index(measure, subject string) int {
	return slices.IndexFunc(r.Readings, func(x Reading) bool { return x.Measure == measure && x.Subject == subject })
}

// reading makes the reading if there is none yet.
func (r *Results) reading(measure, subject string) *Reading {
	if r.index(measure, subject) < 0 {
		r.Readings = append(r.Readings, Reading{Measure: measure, Subject: subject})
	}
	return &r.Readings[r.index(measure, subject)]
}

// byMeasure groups the readings, in the order in which the measures were first taken.
func (r *Results) byMeasure() (groups [][]Reading) {
	for _, reading := range r.Readings {
		if i := slices.IndexFunc(groups, func(g []Reading) bool { return g[0].Measure == reading.Measure }); i >= 0 {
			groups[i] = append(groups[i], reading)
		} else {
			groups = append(groups, []Reading{reading})
		}
	}
	return groups
}

func (r Reading) median() float64 {
	sorted := slices.Sorted(slices.Values(r.Samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

type outcome string

const (
	met      outcome = "met"
	missed   outcome = "MISSED"
	unjudged outcome = "not judged"
)

// judge returns the figure that the limit bounds, and what became of the target.
func (r *Results) judge(reading Reading, target Target) (float64, outcome) {
	score := reading.median()
	if target.Of != "" {
		other := r.index(reading.Measure, target.Of)
		if other < 0 || r.Readings[other].median() <= 0 {
			return 0, unjudged
		}
		score /= r.Readings[other].median()
	}
	if score > target.Limit {
		return score, missed
	}
	return score, met
}

// Missed counts the targets that were missed. One whose yardstick was not measured is neither met nor missed.
func (r *Results) Missed() (count int) {
	for _, reading := range r.Readings {
		for _, target := range reading.Targets {
			if _, outcome := r.judge(reading, target); outcome == missed {
				count++
			}
		}
	}
	return count
}
