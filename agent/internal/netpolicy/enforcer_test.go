//go:build privileged

package netpolicy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/test/testhost"
)

const (
	denyAll     = `{policyTypes: [Ingress, Egress]}`
	onlyWebToDB = `{podSelector: {matchLabels: {app: db}}, policyTypes: [Ingress, Egress], ingress: [{from: [{podSelector: {matchLabels: {app: web}}}]}]}`
)

func answers(probes []probe, allowed bool) (all []probe) {
	for _, p := range probes {
		all = append(all, probe{from: p.to, to: p.from, protocol: p.protocol, source: p.target, target: p.source, allowed: allowed})
	}
	return all
}

func (l *lab) tables() string { return l.shell("nft list tables | grep " + tableName + " || true") }

// rules has the handles, which a rule that is written again does not keep.
func (l *lab) rules() string { return l.shell("nft -a -s -t list ruleset") }

func (l *lab) warnings() string {
	var all []string
	for _, event := range l.store.Events.List("") {
		all = append(all, fmt.Sprintf("%s %s x%d: %s", event.InvolvedObject.Name, event.Reason, event.Count, event.Message))
	}
	return strings.Join(all, "\n")
}

func (l *lab) await(what string, done func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(testhost.Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Fatalf("waiting for %s:\n%s", what, l.shell("nft list ruleset"))
		}
	}
}

func TestAnswersPassButNotToTheNextHolderOfAnAddress(t *testing.T) {
	l := newLab(t, 2)
	l.startApps("db", "web")
	db, web := l.pods[0], l.pods[1]
	l.enforce(onlyWebToDB)
	requests := l.udp(web, db, true)
	l.expect(requests...)
	l.expect(slices.Concat(answers(requests, true), l.udp(db, web, false))...)

	before := l.rules()
	must(t, l.start(web, app("other")))
	for i := range requests {
		requests[i].allowed = false
	}
	l.expect(slices.Concat(requests, answers(requests, false), l.udp(l.node, db, true))...)
	if after := l.rules(); after != before {
		t.Errorf("a pod has changed more than elements:\n%s\nwas\n%s", after, before)
	}
}

func TestConnectionOpenedAheadOfAPodDoesNotReachIt(t *testing.T) {
	l := newLab(t, 3)
	l.startApps("other")
	other, first, second := l.pods[0], l.pods[1], l.pods[2]
	beforeAnyPolicy := l.udp(other, first, true)
	l.expect(beforeAnyPolicy...)
	l.expect(answers(beforeAnyPolicy, true)...)
	l.enforce(onlyWebToDB)
	withPolicy := l.udp(other, second, false)
	l.expect(slices.Concat(withPolicy, l.udp(other, l.node, true))...)

	must(t, errors.Join(l.start(first, app("db")), l.start(second, app("db"))))
	l.expect(slices.Concat(answers(beforeAnyPolicy, false), answers(withPolicy, false), l.udp(l.node, first, true))...)
}

func TestPodThatIsNotInTheRulesSendsNothing(t *testing.T) {
	l := newLab(t, 3)
	l.startApps("db", "web")
	l.enforce(onlyWebToDB)
	web, unknown := l.pods[1], l.pods[2]
	l.expect(slices.Concat(l.udp(unknown, web, false), l.udp(unknown, l.node, false), l.udp(unknown, l.lan[0], false), l.udp(web, l.lan[0], true))...)
}

func TestClustersPodIsNeitherSelectedNorAPeer(t *testing.T) {
	l := newLab(t, 3)
	l.startApps("db")
	for i, name := range []string{"web", "db"} {
		pod := app(name)
		pod.Annotations = map[string]string{store.SourceAnnotation: store.SourceCluster}
		must(t, l.start(l.pods[1+i], pod))
	}
	l.enforce(onlyWebToDB, `{policyTypes: [Egress]}`)
	l.expect(slices.Concat(l.udp(l.pods[1], l.pods[0], false), l.udp(l.pods[1], l.pods[2], true), l.udp(l.pods[2], l.lan[0], true))...)
}

func TestNamedPortIsAnAppContainersOrASidecars(t *testing.T) {
	l := newLab(t, 3)
	container := v1.Container{Ports: []v1.ContainerPort{{Name: "web", ContainerPort: 80, Protocol: v1.ProtocolUDP}}}
	withInit, withSidecar := app("db"), app("db")
	withInit.Spec.InitContainers = []v1.Container{container}
	container.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	withSidecar.Spec.InitContainers = []v1.Container{container}
	must(t, errors.Join(l.start(l.pods[0], withInit), l.start(l.pods[1], withSidecar)))
	l.enforce(`{ingress: [{ports: [{protocol: UDP, port: web}]}]}`)
	l.expect(slices.Concat(l.udp(l.lan[0], l.pods[0], false), l.udp(l.lan[0], l.pods[1], true))...)
}

func TestRunFollowsTheStoreAndRestoresTheTables(t *testing.T) {
	l := newLab(t, 2)
	l.startApps("db", "web")
	db, web := l.pods[0], l.pods[1]
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { l.Run(ctx) })
	defer running.Wait()
	defer stop()
	if tables := l.tables(); tables != "" {
		t.Errorf("with no policy there is %s", tables)
	}

	listed := func(text string) func() bool {
		return func() bool { return strings.Contains(l.shell("nft list ruleset"), text) }
	}
	l.declare(l.policies(onlyWebToDB)...)
	for _, harm := range []string{
		"true", "nft flush ruleset", "nft flush table ip minilet-policy", "nft 'add table ip minilet-policy { flags dormant; }'",
		"nft flush set ip6 minilet-policy ingress-isolated", "nft delete table bridge minilet-policy",
	} {
		l.shell(harm)
		l.await("the tables after "+harm, func() bool {
			all := l.shell("nft list ruleset")
			return strings.Count(all, "jump ingress/shop/policy-0") == 2 && strings.Count(all, "{ fd00:87::2 }") == 3 && strings.Contains(all, `"pod2"`) && !strings.Contains(all, "dormant")
		})
		l.expect(slices.Concat(l.udp(l.lan[0], db, false), l.udp(web, db, true))...)
	}

	l.Release(web.pod.UID)
	l.await("the pod to go", func() bool { return !listed("10.87.0.3 . 10.87.0.3")() })
	l.declare()
	l.await("the tables to go", func() bool { return l.tables() == "" })
}

// A firewall's service saves the ruleset, and would not start if nft could not read it back.
func TestSavedRulesetLoadsAgain(t *testing.T) {
	l := newLab(t, 2)
	l.startApps("db", "web")
	policies := l.policies(onlyWebToDB, `{egress: [{to: `+allButTheNode+`, ports: [{port: web}, {protocol: SCTP, port: 1, endPort: 9}, {protocol: UDP}]}]}`)
	policies[0].SetName(strings.Repeat("a.", 126) + "z")
	l.declare(policies...)
	must(t, l.syncAndReport())
	listed := l.shell("nft -s list ruleset")
	if again := l.shell("nft -s list ruleset >/run/saved; nft flush ruleset; nft -f /run/saved; nft -s list ruleset"); len(strings.Fields(again)) != len(strings.Fields(listed)) {
		t.Errorf("the ruleset was\n%s\nand is\n%s", listed, again)
	}
	l.expect(slices.Concat(l.udp(l.lan[0], l.pods[0], false), l.udp(l.pods[1], l.node, false), l.udp(l.pods[1], l.lan[0], true))...)
}

func TestNoPacketSlipsThroughARewrite(t *testing.T) {
	l := newLab(t, 2)
	l.startApps("db", "other")
	l.enforce(onlyWebToDB)
	rewritten := make(chan error)
	go func() {
		var err error
		for range 20 {
			l.restart()
			err = errors.Join(err, l.syncAndReport())
		}
		rewritten <- err
	}()
	denied := l.udp(l.pods[1], l.pods[0], false)
	for {
		select {
		case err := <-rewritten:
			must(t, err)
			l.expect(l.udp(l.node, l.pods[0], true)...)
			return
		default:
			l.send(denied[0])
			l.send(denied[1])
		}
	}
}

func TestThousandsOfBlocksAndPortsFit(t *testing.T) {
	l := newLab(t, 1)
	l.startApps("db")
	var peers, ports []string
	for i := range 3000 {
		peers = append(peers, fmt.Sprintf(`{ipBlock: {cidr: "2001:db8::%x/128"}}, {ipBlock: {cidr: 172.16.%d.%d/32}}`, 0x100+2*i, i/100, 2*(i%100)))
		ports = append(ports, fmt.Sprintf("{protocol: UDP, port: %d}", 3079-i))
	}
	l.enforce(fmt.Sprintf(`{ingress: [{from: [%s, {ipBlock: {cidr: 198.51.100.128/25}}], ports: [%s]}]}`, strings.Join(peers, ", "), strings.Join(ports, ", ")))
	l.expect(slices.Concat(l.udp(l.lan[0], l.pods[0], false), l.udp(l.lan[1], l.pods[0], true))...)
}

func TestLostStoreLeavesTheRulesAndStartsNoPod(t *testing.T) {
	l := newLab(t, 3)
	l.startApps("db", "web")
	l.enforce(onlyWebToDB)
	before := l.rules()

	l.declare()
	must(t, l.store.Stage(func(tx *store.Tx) error { tx.MarkLost(); return nil }))
	l.restart()
	if err := l.start(l.pods[2], app("other")); !errors.Is(err, errLost) || !errors.Is(l.syncAndReport(), errLost) || l.rules() != before {
		t.Errorf("a new pod gets %v, and the rules are\n%s", err, l.rules())
	}
	l.expect(slices.Concat(l.udp(l.lan[0], l.pods[0], false), l.udp(l.pods[1], l.pods[0], true))...)

	must(t, l.store.Stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil }))
	if must(t, l.start(l.pods[2], app("other"))); l.tables() != "" {
		t.Error("the tables outlast a complete store that has no policy")
	}
}

func TestWhereNothingIsEnforcedSelectedPodsDoNotStart(t *testing.T) {
	l := newLab(t, 3)
	for _, test := range []struct {
		why    string
		config func(*Config)
	}{
		{"--cni-enforces-policy", func(c *Config) { c.OwnCNI = true }},
		{"br_netfilter", func(c *Config) { c.CheckFiltered = func(netip.Addr) error { return errors.New("no br_netfilter") } }},
		{"not on the built-in bridge", func(c *Config) { c.BridgePort = func(types.UID) (string, error) { return "", nil } }},
		{"out of files", func(c *Config) {
			c.BridgePort = func(types.UID) (string, error) { return "", errors.New("out of files") }
		}},
	} {
		l.enforce()
		l.restart(test.config)
		l.startApps("db", "other", "other")
		l.declare(l.policies(onlyWebToDB)...)
		_, _ = l.syncAndReport(), l.syncAndReport() // what fails shows in the events, once
		for _, about := range []string{"policy-0", "pod2"} {
			said := func(line string) bool {
				return strings.HasPrefix(line, about+" NotEnforced x1") && strings.Contains(line, test.why)
			}
			if !slices.ContainsFunc(strings.Split(l.warnings(), "\n"), said) || strings.Contains(l.warnings(), "pod3 NotEnforced") {
				t.Errorf("%s: the events are\n%s", test.why, l.warnings())
			}
		}
		if err := l.start(l.pods[1], app("db")); err == nil || !strings.Contains(err.Error(), "policy-0") || !strings.Contains(err.Error(), test.why) {
			t.Errorf("%s: a selected pod gets %v", test.why, err)
		}
		must(t, l.start(l.pods[1], app("web")))
	}
}

func TestCNIThatEnforcesPoliciesIsLeftToIt(t *testing.T) {
	l := newLab(t, 1)
	l.enforce(denyAll)
	l.restart(func(c *Config) { c.Settings = Settings{OwnCNI: true, CNIEnforces: true} })
	l.startApps("db")
	if must(t, l.syncAndReport()); l.tables()+l.warnings() != "" {
		t.Errorf("there is %s%s", l.tables(), l.warnings())
	}
}
