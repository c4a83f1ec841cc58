package describe

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// manifest is the wire form of a minilet.dev/v1 Manifest.
type manifest struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		State    string   `json:"state"`
		Objects  []string `json:"objects"`
		Errors   []string `json:"errors"`
		Warnings []string `json:"warnings"`
	} `json:"status"`
}

func describeManifest(p page, m *manifest) {
	state := m.Status.State
	if state == "Stale" {
		state += " (the file has errors; its last good version is in force)"
	}
	p.field("Name", m.Name)
	p.field("State", state)
	p.block("Objects", m.Status.Objects)
	p.block("Errors", m.Status.Errors)
	p.block("Warnings", m.Status.Warnings)
}
