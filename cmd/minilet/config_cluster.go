package main

import (
	"net/netip"
	"time"

	"github.com/spf13/pflag"

	"github.com/minilet/minilet/agent"
	"github.com/minilet/minilet/runtime/ipfamily"
)

func clusterSettings(flags *pflag.FlagSet, config *agent.Config) {
	c := &config.Cluster
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "`file` with which to join a cluster, as system:node:NAME; written if it is missing and there is a bootstrap file")
	flags.StringVar(&c.BootstrapKubeconfig, "bootstrap-kubeconfig", "", "`file` with a bootstrap token, to ask for a certificate while the node has no valid one")
	flags.DurationVar(&c.LeaseDuration, "node-lease-duration", 40*time.Second, "life of the node's Lease in the cluster, which is renewed at a quarter of it")
	flags.TextVar(&c.CIDRs, "cluster-cidr", ipfamily.Prefixes{}, "address `range` of all the cluster's pods, which the built-in bridge reaches without NAT: IPv4, IPv6, or both with a comma")
	flags.StringSliceVar(&c.DNS, "cluster-dns", nil, "`addresses` of the cluster's DNS service, for its pods (default the host's servers)")
	flags.StringVar(&c.Domain, "cluster-domain", "cluster.local", "`domain` of the cluster's Services")
	flags.TextVar(&c.Listen, "kubelet-listen", netip.MustParseAddrPort("0.0.0.0:10250"), "TCP `address` of the kubelet's API, which is served only in a cluster")
	flags.StringVar(&c.CertFile, "tls-cert-file", "", "PEM `file` of the certificate of the kubelet's API (default a self-signed one)")
	flags.StringVar(&c.KeyFile, "tls-private-key-file", "", "PEM `file` of that certificate's key")
	flags.StringVar(&c.ClientCAFile, "client-ca-file", "", "PEM `file` of the authorities that vouch for callers of the kubelet's API (default the kubeconfig's)")
}
