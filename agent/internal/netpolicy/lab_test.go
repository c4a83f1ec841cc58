//go:build privileged

package netpolicy

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/runtime/network"
	"github.com/minilet/minilet/test/testhost"
)

// A lab is the test host as a node: the bridge, bare network namespaces in the place of pods, and two machines on a LAN.
// A table of its own stands in for the Services'.
type lab struct {
	*Enforcer
	t     *testing.T
	store *store.Store

	node      *host
	pods, lan []*host
	byUID     map[types.UID]*host
	wire
}

// A host is a network namespace with an address of each family.
type host struct {
	name      string // of the namespace, and of the node's end of its link; "" for the node's own
	addresses [2]netip.Addr
	service   [2]netip.Addr // lead to a pod
	mac       [6]byte
	pod       *v1.Pod
}

var (
	nodeIPs      = addresses("198.51.100.1", "2001:db8::1")
	dnsIP, apiIP = addresses("10.86.0.10", "fd00:86::10"), addresses("10.86.0.1", "fd00:86::1")
)

// Where the node listens for the built-in Services.
const dnsListener, apiListener = 8053, 8443

func addresses(ipv4, ipv6 string) [2]netip.Addr {
	return [2]netip.Addr{netip.MustParseAddr(ipv4), netip.MustParseAddr(ipv6)}
}

const labSetUp = `sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0
	sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0 net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
	ip link add minilet0 address 02:00:00:00:00:01 up type bridge nf_call_iptables 1 nf_call_ip6tables 1
	ip link add lan up type bridge
	ip address add 10.87.0.1/24 dev minilet0; ip address add fd00:87::1/64 dev minilet0; ip address add fe80::1/64 dev minilet0
	ip address add 198.51.100.1/24 dev lan; ip address add 2001:db8::1/64 dev lan
	for builtin in 10.86.0.1 10.86.0.10 fd00:86::1 fd00:86::10; do ip route replace local $builtin dev lo; done
	nft 'add table inet lab
		add chain inet lab services { type nat hook prerouting priority -100; }
		add chain inet lab hairpin { type nat hook postrouting priority 100; }
		add rule inet lab services ip daddr 10.86.0.10 meta l4proto { tcp, udp } th dport 53 dnat to :8053
		add rule inet lab services ip6 daddr fd00:86::10 meta l4proto { tcp, udp } th dport 53 dnat to :8053
		add rule inet lab services ip daddr 10.86.0.1 tcp dport 443 dnat to :8443
		add rule inet lab services ip6 daddr fd00:86::1 tcp dport 443 dnat to :8443'`

func newLab(t *testing.T, pods int) *lab {
	testhost.Require(t)
	l := &lab{t: t, store: store.New(slog.New(slog.DiscardHandler), "node"), byUID: map[types.UID]*host{}}
	t.Cleanup(func() {
		must(t, Purge())
		l.shell(`for name in $(ip netns list | cut -d' ' -f1); do ip link delete $name; ip netns delete $name; done
			ip link delete minilet0; ip link delete lan; nft flush ruleset`)
	})
	l.shell(labSetUp)
	l.node = &host{addresses: addresses("10.87.0.1", "fd00:87::1"), mac: [6]byte{2, 5: 1}}
	for i := 2; i < 2+pods; i++ {
		pod := l.plugIn(fmt.Sprint("pod", i), network.BridgeName, l.node.addresses, addresses(fmt.Sprint("10.87.0.", i), fmt.Sprint("fd00:87::", i)))
		pod.service = addresses(fmt.Sprint("10.86.1.", i), fmt.Sprint("fd00:86::1:", i))
		for version, header := range []string{"ip", "ip6"} {
			l.shell(fmt.Sprintf(`nft 'add rule inet lab services %s daddr %s dnat to %s; add rule inet lab hairpin %[1]s saddr %[3]s %[1]s daddr %[3]s masquerade'`,
				header, pod.service[version], pod.addresses[version]))
		}
		l.pods = append(l.pods, pod)
	}
	l.lan = []*host{
		l.plugIn("near", "lan", nodeIPs, addresses("198.51.100.20", "2001:db8::20")),
		l.plugIn("far", "lan", nodeIPs, addresses("198.51.100.200", "2001:db8::200")),
	}
	l.listenOn(l.hosts())
	for service, at := range map[*v1.Service][2]netip.Addr{kinds.DNSService(): dnsIP, kinds.APIService(): apiIP} {
		service.Spec.ClusterIPs = []string{at[0].String(), at[1].String()}
		l.store.Services.Put(service)
	}
	l.restart()
	return l
}

func (l *lab) hosts() []*host { return append(append([]*host{l.node}, l.pods...), l.lan...) }

// plugIn gives the host's MAC address and its link-local one the last byte of its IPv4 address.
func (l *lab) plugIn(name, bridge string, gateways, own [2]netip.Addr) *host {
	h := &host{name: name, addresses: own, mac: [6]byte{2, 5: own[0].As4()[3]}}
	l.shell(fmt.Sprintf(`ip netns add %s
		ip link add %[1]s up master %s type veth peer name eth0 address 02:00:00:00:00:%02[3]x netns %[1]s
		ip link set %[1]s type bridge_slave hairpin on
		printf '%%s\n' 'link set eth0 addrgenmode none' 'link set eth0 up' 'address add %[4]s/24 dev eth0' 'address add %s/64 dev eth0 nodad' \
			'address add %s/64 dev eth0 nodad' 'route add default via %s' 'route add default via %s' | ip -n %[1]s -batch -`,
		name, bridge, h.mac[5], own[0], own[1], h.linkLocal(), gateways[0], gateways[1]))
	return h
}

func (h *host) linkLocal() netip.Addr { return netip.AddrFrom16([16]byte{0xfe, 0x80, 15: h.mac[5]}) }

func (h *host) String() string {
	if h.pod != nil {
		return fmt.Sprintf("%s (%s %v)", h.name, h.pod.Namespace, h.pod.Labels)
	}
	return h.addresses[0].String()
}

// restart makes a new Enforcer, as a new agent does.
func (l *lab) restart(edits ...func(*Config)) {
	config := Config{
		BridgePort:    func(uid types.UID) (string, error) { return network.BridgePort("/run/netns/" + l.byUID[uid].name) },
		CheckFiltered: network.CheckFiltered,
		PodRanges: func() ipfamily.Prefixes {
			return ipfamily.Prefixes{netip.MustParsePrefix("10.87.0.0/24"), netip.MustParsePrefix("fd00:87::/64")}
		},
		NodeIPs: func() []string { return []string{nodeIPs[0].String(), nodeIPs[1].String()} },
		Store:   l.store, Log: slog.New(slog.DiscardHandler),
	}
	for _, edit := range edits {
		edit(&config)
	}
	l.Enforcer = New(config)
	l.Adopt(l.store.Pods.List(""))
}

// start gives a host's addresses to a new pod. As with a worker, the store has the pod only afterwards.
func (l *lab) start(h *host, pod *v1.Pod) error {
	if h.pod != nil {
		l.store.Pods.Delete(h.pod.Namespace, h.pod.Name)
	}
	pod.Name, pod.UID = h.name, uuid.NewUUID()
	pod.Status.PodIPs = []v1.PodIP{{IP: h.addresses[0].String()}, {IP: h.addresses[1].String()}}
	h.pod, l.byUID[pod.UID] = pod, h
	defer l.store.Pods.Put(pod)
	return l.Admit(pod, h.addresses[:])
}

func app(name string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{"app": name}}}
}

// startApps runs a pod on each host, in the namespace "shop" and with the label app=NAME.
func (l *lab) startApps(names ...string) {
	for i, name := range names {
		must(l.t, l.start(l.pods[i], app(name)))
	}
}

// declare makes these all the declared objects.
func (l *lab) declare(objects ...store.Object) {
	l.t.Helper()
	var admitted []store.Object
	for _, object := range objects {
		own := object.DeepCopyObject().(store.Object)
		if errs, _ := admit.Admit(nil, own, admit.Policy{}); len(errs) > 0 {
			l.t.Fatalf("%v: %v", object, errs)
		}
		admitted = append(admitted, own)
	}
	must(l.t, l.store.Stage(func(tx *store.Tx) error { return tx.Sync(store.Directory, admitted) }))
}

// policies are named policy-0, policy-1 and so on, in "shop".
func (l *lab) policies(specs ...string) (all []store.Object) {
	for i, spec := range specs {
		p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("policy-", i)}}
		must(l.t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(spec, "\t", " ")), &p.Spec))
		all = append(all, p)
	}
	return all
}

func (l *lab) enforce(specs ...string) {
	l.t.Helper()
	l.declare(l.policies(specs...)...)
	must(l.t, l.syncAndReport())
}

func (l *lab) shell(script string) string {
	l.t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// inside runs do in a host's network namespace. Sockets stay in the one that they were made in.
func (l *lab) inside(h *host, do func()) {
	if h.name != "" {
		runtime.LockOSThread()
		own, err := netns.Get()
		must(l.t, err)
		defer own.Close()
		theirs, err := netns.GetFromName(h.name)
		must(l.t, err)
		defer theirs.Close()
		must(l.t, netns.Set(theirs))
		defer func() { must(l.t, netns.Set(own)); runtime.UnlockOSThread() }()
	}
	do()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
