package node

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// The declared Node is the part that cannot be measured: the identity, cordon, labels, annotations and taints.

// configured is the State of the declared Node: what the flags said at the last start, by which the next one tells their
// changes from edits.
type configured struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []v1.Taint        `json:"taints,omitempty"`
}

// declare brings the declared Node in line with the flags, or makes one. It works on a full disk too.
func (n *Node) declare() error {
	flags := configured{wellKnownLabels(n.config.Name), n.config.Taints}
	maps.Copy(flags.Labels, n.config.Labels)
	state, err := json.Marshal(flags)
	if err != nil {
		return err
	}
	node, lastFlags := n.lastDeclared()
	lastKey := kinds.KeyOf(node)
	node.Name = n.config.Name
	applyFlags(node, lastFlags, flags, time.Now())
	return n.config.Store.Stage(func(tx *store.Tx) error {
		key := kinds.KeyOf(node)
		if err := tx.Put(store.Agent, node); err != nil {
			return err
		}
		entry, _ := tx.Get(key)
		err := tx.SetState(entry.Object, state)
		if lastKey != key {
			err = errors.Join(err, tx.Delete(store.Agent, lastKey))
		}
		return err
	})
}

// lastDeclared returns a copy of the last run's Node, or a new one. It may have another name: a renamed node keeps its edits.
func (n *Node) lastDeclared() (*v1.Node, configured) {
	var flags configured
	for _, entry := range n.config.Store.Entries(store.Agent) {
		if node, ok := entry.Object.(*v1.Node); ok {
			_ = json.Unmarshal(entry.State, &flags) // without a State, every flag counts as new
			return node.DeepCopy(), flags
		}
	}
	if n.config.Store.Lost() {
		n.recordEvent(v1.EventTypeWarning, "DamagedRecord", "The node's cordon, labels and taints are lost, and start again from the configuration.")
	}
	return &v1.Node{}, flags
}

// declared returns the store's declared Node, which the caller must not change. It is empty after Purge.
func (n *Node) declared() *v1.Node {
	if node, ok := n.config.Store.Nodes.Declared.Get("", n.config.Name); ok {
		return node
	}
	return &v1.Node{}
}

// applyFlags applies what has changed in the configuration, and leaves all else as it was last edited.
func applyFlags(node *v1.Node, last, flags configured, now time.Time) {
	labels := map[string]string{}
	maps.Copy(labels, node.Labels)
	for key, value := range last.Labels {
		if _, kept := flags.Labels[key]; !kept && labels[key] == value {
			delete(labels, key)
		}
	}
	for key, value := range flags.Labels {
		if old, known := last.Labels[key]; !known || old != value {
			labels[key] = value
		}
	}
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t v1.Taint) bool {
		return indexOf(last.Taints, t) >= 0 && indexOf(flags.Taints, t) < 0
	})
	for _, taint := range flags.Taints {
		if indexOf(last.Taints, taint) < 0 {
			taints = append(slices.DeleteFunc(taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }), taint)
		}
	}
	node.Labels, node.Spec.Taints = labels, withTimeAdded(taints, node.Spec.Taints, now)
}

// withTimeAdded gives each NoExecute taint the time from which tolerationSeconds count: when it first appeared.
func withTimeAdded(taints, before []v1.Taint, now time.Time) []v1.Taint {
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
