package describe

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/cmd/minilet/internal/client"
)

func describeService(ctx context.Context, agent *client.Client, p page, service *v1.Service) error {
	slices, err := client.ListAs[discoveryv1.EndpointSlice](ctx, agent, client.Query{
		Resource: client.EndpointSlices, Namespace: service.Namespace, Labels: discoveryv1.LabelServiceName + "=" + service.Name,
	})
	if err != nil {
		return err
	}
	spec := &service.Spec
	p.field("Name", service.Name)
	p.field("Namespace", service.Namespace)
	describeLabels(p, service)
	p.field("Selector", labels.FormatLabels(spec.Selector))
	p.field("Type", string(spec.Type))
	p.field("IP", cmp.Or(spec.ClusterIP, none))
	if len(spec.ClusterIPs) > 1 {
		p.field("IPs", strings.Join(spec.ClusterIPs, ","))
	}
	p.optional("External IPs", strings.Join(spec.ExternalIPs, ","))
	p.optional("External Name", spec.ExternalName)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		p.field("LoadBalancer Ingress", cmp.Or(ingress.IP, ingress.Hostname))
	}
	for _, port := range spec.Ports {
		name := cmp.Or(port.Name, unset)
		p.field("Port", fmt.Sprintf("%s  %d/%s", name, port.Port, port.Protocol))
		p.field("TargetPort", fmt.Sprintf("%s/%s", &port.TargetPort, port.Protocol))
		if port.NodePort != 0 {
			p.field("NodePort", fmt.Sprintf("%s  %d/%s", name, port.NodePort, port.Protocol))
		}
		p.field("Endpoints", cmp.Or(strings.Join(readyEndpoints(slices, port.Name), ","), none))
	}
	p.field("Session Affinity", string(spec.SessionAffinity))
	p.optional("External Traffic Policy", string(spec.ExternalTrafficPolicy))
	return nil
}

func readyEndpoints(slices []*discoveryv1.EndpointSlice, portName string) []string {
	var ready []string
	for _, slice := range slices {
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(port.Name, "") == portName && ptr.Deref(endpoint.Conditions.Ready, true) && len(endpoint.Addresses) > 0 {
					ready = append(ready, net.JoinHostPort(endpoint.Addresses[0], show(port.Port, "")))
				}
			}
		}
	}
	return ready
}
