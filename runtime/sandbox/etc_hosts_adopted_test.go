package sandbox

import (
	"net/netip"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAdoptedPodsNamesFollowTheirAddresses(t *testing.T) {
	const (
		own   = "127.0.0.1\tlocalhost\n10.87.0.9\tme.db.shop.svc.cluster.local\tme\n" + namesHeading
		web   = "\tweb.shop.svc.cluster.local web.shop.svc web.shop web\n"
		db    = "\tdb.shop.svc.cluster.local db.shop.svc db.shop db\n"
		added = "192.0.2.7\tprinter.shop.svc.cluster.local printer\n# the container's\nno end"
	)
	m := &Manager{cfg: Config{RunDir: t.TempDir()}}
	d := m.dir("old")
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"ready": "", "hosts": own + "10.86.0.5" + web + "10.87.0.2" + db + "10.87.0.3" + db + added} {
		if err := os.WriteFile(d.Path(name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	m.Adopt([]*v1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "old"}, Status: v1.PodStatus{PodIPs: []v1.PodIP{{IP: "10.87.0.9"}}}}})

	for _, step := range []struct {
		db   []string
		want string
	}{
		{[]string{"10.87.0.2", "10.87.0.3"}, "10.87.0.2" + db + "10.87.0.3" + db},
		{[]string{"10.87.0.3"}, "10.87.0.3" + db},
		{nil, "#" + db},
		{[]string{"10.87.0.4", "10.87.0.5"}, "10.87.0.4" + db + "10.87.0.5" + db},
	} {
		known := map[string][]string{"web.shop": {"10.86.0.5"}, "db.shop": step.db}
		err := m.UpdateAdoptedNames(func(name string) (addresses []netip.Addr) {
			for _, address := range known[name] {
				addresses = append(addresses, netip.MustParseAddr(address))
			}
			return addresses
		})
		if got, _ := os.ReadFile(d.Path("hosts")); err != nil || string(got) != own+"10.86.0.5"+web+step.want+added {
			t.Fatalf("with db at %v, the file is (%v):\n%s", step.db, err, got)
		}
	}
}
