package legacy

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/service"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

// oldFile is one of the files that Services, claims and the node had.
type oldFile struct {
	path, fixture string
	importer      func(string, *store.Tx, func(string)) error
}

var (
	oldServices = oldFile{"services.json", "services-v1.json", importServices}
	oldClaim    = oldFile{"claims/shop/data/claim.json", "claim-v1.json", importClaims}
	oldNode     = oldFile{"node.json", "node-v1.json", importNode}
)

func (f oldFile) stateWith(t *testing.T, content []byte) (stateDir string) {
	t.Helper()
	stateDir = t.TempDir()
	path := filepath.Join(stateDir, f.path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	return stateDir
}

// imported is a store that has some files' objects, and then the fixture.
func (f oldFile) imported(t *testing.T, declared ...store.Object) (s *store.Store, stateDir string) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", f.fixture))
	if err != nil {
		t.Fatal(err)
	}
	s, stateDir = store.New(slog.New(slog.DiscardHandler), "edge"), f.stateWith(t, content)
	storetest.Declare(t, s, declared...)
	if err := s.Stage(func(tx *store.Tx) error { return f.importer(stateDir, tx, func(message string) { t.Error(message) }) }); err != nil {
		t.Fatal(err)
	}
	return s, stateDir
}

func expectEntry[T any](t *testing.T, s *store.Store, from store.Source, text string) store.Entry {
	t.Helper()
	want := any(new(T)).(store.Object)
	if err := yaml.UnmarshalStrict([]byte(text), want); err != nil {
		t.Fatal(err)
	}
	want.GetObjectKind().SetGroupVersionKind(kinds.Of(want).GroupVersionKind)
	entry, _ := s.Entry(kinds.KeyOf(want))
	if entry.Source != from || !equality.Semantic.DeepEqual(entry.Object, want) {
		t.Errorf("%q has %v\nwant %v", entry.Source, entry.Object, want)
	}
	return entry
}

func TestServiceKeepsItsAddressAndPortsWithOrWithoutItsLastGoodVersion(t *testing.T) {
	web := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: v1.ServiceSpec{
		Type: v1.ServiceTypeNodePort, Ports: []v1.ServicePort{{Name: "http", Port: 80}, {Name: "metrics", Port: 90}},
	}}
	for _, lastGood := range [][]store.Object{{web}, nil} {
		s, stateDir := oldServices.imported(t, lastGood...)
		if standIn, _ := s.Services.Get("shop", "web"); lastGood == nil && fmt.Sprint(standIn.Spec.Ports[0].Port, standIn.Spec.Ports[0].Protocol) != "53UDP" {
			t.Errorf("the stand-in has the ports %v", standIn.Spec.Ports)
		}
		storetest.Declare(t, s, web)
		service.New(service.Config{Store: s})
		got, _ := s.Services.Get("shop", "web")
		if got.Spec.ClusterIP != "10.86.0.5" || got.Spec.Ports[0].NodePort != 30001 || got.Spec.Ports[1].NodePort != 30002 ||
			!got.CreationTimestamp.Time.Equal(time.Date(2026, 1, 1, 0, 0, 1, 0, time.UTC)) {
			t.Errorf("with %d last good versions: %v", len(lastGood), got)
		}
		if ips := ClusterIPs(stateDir); !slices.Contains(ips, netip.MustParseAddr("10.86.0.5")) {
			t.Errorf("the cluster IPs are %v", ips)
		}
	}
}

func TestClaimKeepsItsIdentityDeclaredOrNot(t *testing.T) {
	const identity = `namespace: shop, name: data, uid: 7c9e6679-7425-40de-944b-e07fc1f90ae7, creationTimestamp: "2026-01-01T08:00:00Z", generation: 1`
	s, _ := oldClaim.imported(t)
	expectEntry[v1.PersistentVolumeClaim](t, s, store.Retained, `{metadata: {`+identity+`, labels: {app: db}, annotations: {example.com/backup: daily}},
		spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Gi}}, volumeMode: Filesystem}}`)

	s, _ = oldClaim.imported(t, &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", Labels: map[string]string{"app": "new"}}})
	expectEntry[v1.PersistentVolumeClaim](t, s, store.Directory, `{metadata: {`+identity+`, labels: {app: new}}}`)
}

func TestNodeKeepsItsIdentityAndEdits(t *testing.T) {
	s, _ := oldNode.imported(t)
	entry := expectEntry[v1.Node](t, s, store.Agent, `{
		metadata: {name: edge, uid: 0b0f3f0e-5c1d-4f0a-9a57-3d1c2b7e8a10, creationTimestamp: "2026-01-01T08:00:00Z",
			annotations: {example.com/owner: shop}, labels: {disk: ssd, kubernetes.io/hostname: edge, site: north}},
		spec: {unschedulable: true, taints: [{key: camera, effect: NoSchedule}, {key: repair, value: fan, effect: NoExecute, timeAdded: "2026-01-02T09:30:00Z"}]}}`)
	if want := `{"labels":{"kubernetes.io/hostname":"edge","site":"south"},"taints":[{"key":"camera","effect":"NoSchedule"}]}`; string(entry.State) != want {
		t.Errorf("the state is %s", entry.State)
	}
}

func TestDamagedOldFileIsReportedAndANewerOneRefused(t *testing.T) {
	for _, file := range []oldFile{oldServices, oldClaim, oldNode} {
		for content, newer := range map[string]bool{"": false, "{}": false, `{"version":1,"lab`: false, `{"version":2,"labels":[],"services":[]}`: true} {
			s, stateDir := store.New(slog.New(slog.DiscardHandler), "edge"), file.stateWith(t, []byte(content))
			var told string
			err := s.Stage(func(tx *store.Tx) error { return file.importer(stateDir, tx, func(message string) { told = message }) })
			if err != nil {
				told = err.Error()
			}
			if (err != nil) != newer || !strings.Contains(told, file.path) {
				t.Errorf("%s with %q: told %q; the error is %v", file.path, content, told, err)
			}
		}
	}
}
