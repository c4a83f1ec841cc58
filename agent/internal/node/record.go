package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/minilet/minilet/agent/internal/durable"
)

const (
	// recordFile, in the state directory, has the node's identity, cordon, labels and taints.
	recordFile = "node.json"
	// recordVersion numbers the stored format. A change that older code would misread needs the next number.
	recordVersion = 1
)

// record is the part of the node that cannot be measured. Its maps and slices are replaced, never changed.
type record struct {
	Version     int               `json:"version"`
	UID         types.UID         `json:"uid"`
	Created     metav1.Time       `json:"created"`
	Cordoned    bool              `json:"cordoned,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	marks
	// Configured is what the flags said at the last start, by which the next one tells their changes from edits.
	Configured marks `json:"configured"`
}

type marks struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []v1.Taint        `json:"taints,omitempty"`
}

func (n *Node) recoverRecord() (record, error) {
	stored, err := n.load()
	if err != nil {
		return record{}, err
	}
	labels := wellKnownLabels(n.config.Name)
	maps.Copy(labels, n.config.Labels)
	r := stored.reconfigured(marks{labels, n.config.Taints}, time.Now())
	if r.UID == "" {
		r.Version, r.UID, r.Created = recordVersion, uuid.NewUUID(), metav1.Now()
	}
	if !equality.Semantic.DeepEqual([]marks{r.marks, r.Configured}, []marks{stored.marks, stored.Configured}) {
		if err := n.save(r); err != nil { // a full disk must not keep the agent from starting
			n.config.Log.Warn("Cannot save the node's labels and taints", "error", err)
		}
	}
	return r, nil
}

func (n *Node) load() (record, error) {
	path := n.recordPath()
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	} else if err != nil {
		return record{}, fmt.Errorf("read the node's record: %w", err)
	}
	var r record
	err = json.Unmarshal(content, &r)
	switch {
	case r.Version > recordVersion:
		return record{}, fmt.Errorf("%s was written by a newer minilet: install that again, or delete the file to forget the node's cordon, labels and taints", path)
	case err != nil || r.Version != recordVersion:
		n.announce(v1.EventTypeWarning, "DamagedRecord", path+" is damaged, so the node's cordon, labels and taints start again from the configuration.")
		return record{}, nil
	}
	return r, nil
}

func (n *Node) save(r record) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.Write(n.recordPath(), content)
}

func (n *Node) recordPath() string { return filepath.Join(n.config.StateDir, recordFile) }

// Purge forgets the node's identity, cordon, labels and taints.
func (n *Node) Purge() error { return durable.Purge(n.recordPath()) }

// reconfigured applies what has changed in the configuration, and leaves all else as it was last edited.
func (r record) reconfigured(configured marks, now time.Time) record {
	labels := map[string]string{}
	maps.Copy(labels, r.Labels)
	for key, value := range r.Configured.Labels {
		if _, kept := configured.Labels[key]; !kept && labels[key] == value {
			delete(labels, key)
		}
	}
	for key, value := range configured.Labels {
		if old, known := r.Configured.Labels[key]; !known || old != value {
			labels[key] = value
		}
	}
	taints := slices.DeleteFunc(slices.Clone(r.Taints), func(t v1.Taint) bool {
		return indexOf(r.Configured.Taints, t) >= 0 && indexOf(configured.Taints, t) < 0
	})
	for _, taint := range configured.Taints {
		if indexOf(r.Configured.Taints, taint) < 0 {
			taints = append(slices.DeleteFunc(taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }), taint)
		}
	}
	r.marks, r.Configured = marks{labels, dated(taints, r.Taints, now)}, configured
	return r
}

// dated gives each NoExecute taint the time from which tolerationSeconds count: when it first appeared.
func dated(taints, before []v1.Taint, now time.Time) []v1.Taint {
	taints = slices.Clone(taints)
	for i, taint := range taints {
		taints[i].TimeAdded = nil
		if known := indexOf(before, taint); known >= 0 {
			taints[i].TimeAdded = before[known].TimeAdded
		}
		if added := taints[i].TimeAdded; taint.Effect == v1.TaintEffectNoExecute && (added == nil || added.After(now)) {
			taints[i].TimeAdded = new(metav1.NewTime(now))
		}
	}
	return taints
}

func indexOf(taints []v1.Taint, taint v1.Taint) int {
	return slices.IndexFunc(taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
}
