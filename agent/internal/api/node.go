package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"

	jsonpatch "github.com/evanphx/json-patch/v5"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	strictjson "sigs.k8s.io/json"

	"github.com/minilet/minilet/agent/internal/store"
)

// A patch is applied with the node locked, so it must be quick. Annotations may have 256 KiB in all.
const (
	maxNodePatchBytes  = 512 << 10
	maxPatchOperations = 1000
)

var errDryRun = errors.New("dry run")

// revision makes the node that a client wants out of the one that there is.
type revision func(*v1.Node) (*v1.Node, error)

// nodeEditor serves PUT and PATCH of the node.
type nodeEditor struct {
	nodes *store.Table[*v1.Node]
	node  Node
}

func (e nodeEditor) serve(w http.ResponseWriter, r *http.Request, node *v1.Node) error {
	revise, err := readRevision(r)
	if err != nil {
		return err
	}
	var wanted *v1.Node
	err = e.node.Edit(func(current *v1.Node) (err error) {
		if wanted, err = revise(current); err != nil {
			return badRequest("invalid change to node %s: %v", node.Name, err)
		}
		if err := checkRevision(current, wanted); err != nil {
			return err
		}
		if r.URL.Query().Has("dryRun") {
			return errDryRun
		}
		copyEditable(current, wanted)
		return nil
	})
	switch {
	case err == nil:
		wanted, _ = e.nodes.Get("", node.Name)
	case !errors.Is(err, errDryRun):
		return err
	}
	respond(w, http.StatusOK, wanted)
	return nil
}

func copyEditable(to, from *v1.Node) {
	to.Labels, to.Annotations = from.Labels, from.Annotations
	to.Spec.Taints, to.Spec.Unschedulable = from.Spec.Taints, from.Spec.Unschedulable
}

// checkRevision refuses a change to a node that has moved on, or to what cannot be edited. Like an API server, it
// overlooks the status.
func checkRevision(current, wanted *v1.Node) error {
	nodes := v1.Resource("nodes")
	if wanted.ResourceVersion != "" && wanted.ResourceVersion != current.ResourceVersion {
		return apierrors.NewConflict(nodes, current.Name, errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	}
	rest := func(n v1.Node) v1.Node {
		copyEditable(&n, &v1.Node{})
		n.UID, n.ResourceVersion, n.CreationTimestamp = "", "", metav1.Time{}
		return v1.Node{ObjectMeta: n.ObjectMeta, Spec: n.Spec}
	}
	if !equality.Semantic.DeepEqual(rest(*current), rest(*wanted)) {
		return apierrors.NewForbidden(nodes, current.Name, errors.New("only labels, annotations, spec.taints and spec.unschedulable can be changed"))
	}
	return nil
}

func readRevision(r *http.Request) (revision, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, maxNodePatchBytes)
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	if r.Method == http.MethodPut {
		return func(*v1.Node) (*v1.Node, error) {
			replacement := &v1.Node{}
			return replacement, decode(body, v1.SchemeGroupVersion.WithKind("Node"), replacement)
		}, nil
	}
	switch mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); types.PatchType(mediaType) {
	case types.StrategicMergePatchType:
		return patching(func(node []byte) ([]byte, error) { return strategicpatch.StrategicMergePatch(node, body, v1.Node{}) }), nil
	case types.MergePatchType:
		return patching(func(node []byte) ([]byte, error) { return jsonpatch.MergePatch(node, body) }), nil
	case types.JSONPatchType:
		return patching(func(node []byte) ([]byte, error) { return applyJSONPatch(node, body) }), nil
	default:
		return nil, failure(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
			fmt.Sprintf("a patch must be %s, %s or %s", types.StrategicMergePatchType, types.MergePatchType, types.JSONPatchType))
	}
}

func patching(apply func(node []byte) ([]byte, error)) revision {
	return func(current *v1.Node) (*v1.Node, error) {
		before, err := json.Marshal(current)
		if err != nil {
			return nil, err
		}
		after, err := apply(before)
		if err != nil {
			return nil, err
		}
		patched := &v1.Node{}
		unknownFields, err := strictjson.UnmarshalStrict(after, patched)
		return patched, errors.Join(append(unknownFields, err)...)
	}
}

func applyJSONPatch(document, encoded []byte) ([]byte, error) {
	patch, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	if len(patch) > maxPatchOperations {
		return nil, fmt.Errorf("a JSON patch may have %d operations, and this has %d", maxPatchOperations, len(patch))
	}
	options := jsonpatch.NewApplyOptions()
	options.AccumulatedCopySizeLimit = maxNodePatchBytes // each "copy" can double the document
	return patch.ApplyWithOptions(document, options)
}
