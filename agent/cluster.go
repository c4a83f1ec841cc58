package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/cluster"
	"github.com/minilet/minilet/agent/internal/metrics"
	"github.com/minilet/minilet/agent/internal/store"
)

// ClusterConfig says which cluster the node joins. Without a Kubeconfig it joins none.
type ClusterConfig struct {
	Kubeconfig, BootstrapKubeconfig string
	LeaseDuration                   time.Duration

	CIDR   netip.Prefix
	DNS    []string
	Domain string

	Listen                          netip.AddrPort // the kubelet's API
	CertFile, KeyFile, ClientCAFile string
}

func (c ClusterConfig) validate() error {
	if faults := validation.IsDNS1123Subdomain(c.Domain); len(faults) > 0 && (c.Domain != "" || c.Kubeconfig != "") {
		return fmt.Errorf("cluster-domain: %s", strings.Join(faults, "; "))
	}
	if c.Kubeconfig == "" {
		if c.BootstrapKubeconfig+c.CertFile+c.KeyFile+c.ClientCAFile != "" || len(c.DNS) > 0 || c.CIDR.IsValid() {
			return errors.New("kubeconfig: must be set for the other settings of a cluster to be used; to bootstrap, name the file to write")
		}
		return nil
	}
	for _, server := range c.DNS {
		if ip, err := netip.ParseAddr(server); err != nil || ip.Zone() != "" {
			return fmt.Errorf("cluster-dns: %q is not an IP address", server)
		}
	}
	switch {
	case c.LeaseDuration < time.Second:
		return errors.New("node-lease-duration: must be at least 1s")
	case c.Listen.Port() == 0:
		return errors.New("kubelet-listen: must be an address and a port, such as 0.0.0.0:10250")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("tls-cert-file, tls-private-key-file: set both or neither")
	}
	return nil
}

// nameServers are for the cluster's pods only: the directory's must work without it.
func (c ClusterConfig) nameServers(pod *v1.Pod) []string {
	if store.FromCluster(pod) {
		return c.DNS
	}
	return nil
}

func (c Config) credentials() cluster.Credentials {
	return cluster.Credentials{Kubeconfig: c.Cluster.Kubeconfig, BootstrapKubeconfig: c.Cluster.BootstrapKubeconfig, StateDir: c.StateDir}
}

// addCluster asks for the cluster's pods once recovered is closed, so that the directory's have their places first.
func (p *parts) addCluster(recovered <-chan struct{}) error {
	c := p.config.Cluster
	config := cluster.Config{
		Credentials: p.config.credentials(), NodeName: p.config.NodeName, UserAgent: "minilet/" + Version(), RunDir: p.config.RunDir,
		Port: int32(c.Listen.Port()), LeaseDuration: c.LeaseDuration,
		Policy: p.config.policy(), Store: p.store, Node: p.node, Pods: p.pods, Log: p.log,
	}
	if p.config.CNIConfDir == "" {
		config.SetPodCIDR = func(own netip.Prefix) error { return p.runtime.JoinNetwork(own, c.CIDR) }
	} else {
		config.CheckCNI = p.runtime.CheckNetwork
	}
	if c.Kubeconfig == "" {
		return cluster.Leave(config)
	}
	p.runtime.ExpectOtherNodes()
	member, err := cluster.Open(config)
	if err != nil {
		return err
	}
	p.pods.Cluster = member
	p.after(recovered, member.Run)
	return p.addKubeletAPI(member)
}

func (p *parts) addKubeletAPI(member *cluster.Member) error {
	c := p.config.Cluster
	handler := member.KubeletAPI(metrics.WithUsageAs(p.routes, p.usage, member.UsageInCluster, p.log))
	security := member.ServingTLS(cluster.Serving{CertFile: c.CertFile, KeyFile: c.KeyFile, ClientCAFile: c.ClientCAFile})
	listener, err := p.listen(c.Listen.String())
	if err != nil {
		return fmt.Errorf("kubelet-listen: %w; is a kubelet running?", err)
	}
	p.tasks = append(p.tasks, func(ctx context.Context) error { return api.Serve(ctx, api.Secure(listener, security), handler) })
	return nil
}
