package legacy

import (
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/minilet/minilet/agent/internal/store"
)

// nodeRecord is node.json.
type nodeRecord struct {
	UID         types.UID         `json:"uid"`
	Created     metav1.Time       `json:"created"`
	Cordoned    bool              `json:"cordoned"`
	Annotations map[string]string `json:"annotations"`
	Labels      map[string]string `json:"labels"`
	Taints      []v1.Taint        `json:"taints"`
	// Configured has the form of the Node's State too.
	Configured struct {
		Labels map[string]string `json:"labels,omitempty"`
		Taints []v1.Taint        `json:"taints,omitempty"`
	} `json:"configured"`
}

// importNode declares the Node with its identity and edits. The record has no name, but the node takes over a declared
// Node of any name.
func importNode(stateDir string, tx *store.Tx, warn func(string)) error {
	var record nodeRecord
	found, err := readVersion1(filepath.Join(stateDir, "node.json"), &record, func(damage string) {
		warn(damage + ", so the node's cordon, labels and taints start again from the configuration.")
	})
	if !found {
		return err
	}
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: cmp.Or(record.Configured.Labels[v1.LabelHostname], "node"), UID: cmp.Or(record.UID, uuid.NewUUID()),
			CreationTimestamp: record.Created, Labels: record.Labels, Annotations: record.Annotations,
		},
		Spec: v1.NodeSpec{Unschedulable: record.Cordoned, Taints: record.Taints},
	}
	state, err := json.Marshal(record.Configured)
	return errors.Join(err, tx.Put(store.Agent, node), tx.SetState(node, state))
}
