package network

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	cni "github.com/containerd/go-cni"
	v1 "k8s.io/api/core/v1"
)

// portmap forwards host ports. Its snat, on by default, makes them answer on localhost and to the pod itself.
var portmap = plugin{kind: "portmap", mapsPorts: true, source: []byte(`{"type":"portmap","capabilities":{"portMappings":true}}`)}

// hostPorts lists the host ports of a pod's app containers and sidecars.
func hostPorts(pod *v1.Pod) []cni.PortMapping {
	var mappings []cni.PortMapping
	add := func(c *v1.Container) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				mappings = append(mappings, cni.PortMapping{
					HostIP:        port.HostIP,
					HostPort:      port.HostPort,
					ContainerPort: port.ContainerPort,
					Protocol:      strings.ToLower(string(cmp.Or(port.Protocol, v1.ProtocolTCP))),
				})
			}
		}
	}
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways {
			add(&c)
		}
	}
	for _, c := range pod.Spec.Containers {
		add(&c)
	}
	return mappings
}

// removePortmapChains removes the iptables chains that portmap shares between all containers and never deletes.
func removePortmapChains(ctx context.Context) error {
	for _, iptables := range []string{"iptables", "ip6tables"} {
		listing, err := exec.CommandContext(ctx, iptables, "-w", "-t", "nat", "-S").Output()
		if err != nil {
			continue // then portmap could not use it either
		}
		commands := portmapRemoval(string(listing))
		if len(commands) == 0 {
			continue
		}
		restore := exec.CommandContext(ctx, iptables+"-restore", "-w", "--noflush")
		restore.Stdin = strings.NewReader("*nat\n" + strings.Join(commands, "\n") + "\nCOMMIT\n")
		if output, err := restore.CombinedOutput(); err != nil {
			return fmt.Errorf("removing portmap's %s chains: %w: %s", iptables, err, output)
		}
	}
	return ctx.Err()
}

// portmapRemoval turns a listing of the nat table into the commands that remove portmap's shared chains. There are
// none while another runtime's container has a port mapped.
func portmapRemoval(listing string) []string {
	const prefix = "CNI-HOSTPORT-"
	var unlink, flush, remove []string
	for line := range strings.Lines(listing) {
		line = strings.TrimSpace(line)
		name, declared := strings.CutPrefix(line, "-N ")
		switch {
		case declared && strings.HasPrefix(name, "CNI-DN-"):
			return nil
		case declared && strings.HasPrefix(name, prefix):
			flush, remove = append(flush, "-F "+name), append(remove, "-X "+name)
		case strings.HasPrefix(line, "-A ") && strings.Contains(line, " -j "+prefix):
			unlink = append(unlink, "-D"+strings.TrimPrefix(line, "-A"))
		}
	}
	return slices.Concat(unlink, flush, remove)
}
