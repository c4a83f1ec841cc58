package network

import (
	"net/netip"
	"testing"

	cni "github.com/containerd/go-cni"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestRecordOfVersion1OpensWhole(t *testing.T) {
	got, err := (&Network{dir: "testdata/v1/network"}).load("uid-web")
	if err != nil {
		t.Fatal(err)
	}
	want := &attachment{
		Version: 1, UID: "uid-web", Namespace: "shop", Name: "web",
		Ports: []cni.PortMapping{{HostPort: 8080, ContainerPort: 80, Protocol: "tcp", HostIP: "192.0.2.2"}},
		Chain: chain{CNIVersion: "0.4.0", Name: "minilet", Plugins: []plugin{
			{kind: "bridge", source: []byte(`{"type":"bridge","bridge":"minilet0"}`)},
			{kind: "portmap", mapsPorts: true, plainPortmap: true, source: []byte(`{"type":"portmap","capabilities":{"portMappings":true}}`)},
		}},
		outcome: outcome{IPs: []netip.Addr{netip.MustParseAddr("10.88.0.2"), netip.MustParseAddr("fd00:88::2")}},
	}
	if differences := cmp.Diff(want, got, cmp.AllowUnexported(attachment{}, plugin{}), cmpopts.EquateComparable(netip.Addr{})); differences != "" {
		t.Error(differences)
	}
}
