package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// Node returns the agent's node. A name, if one is given, must be that node's.
func (c *Client) Node(ctx context.Context, name string) (*v1.Node, error) {
	table, err := c.Get(ctx, Query{Resource: Nodes, Name: name})
	if err != nil {
		return nil, err
	}
	if len(table.Rows) == 0 {
		return nil, errors.New("the agent lists no node")
	}
	return As[v1.Node](table.Rows[0].Object)
}

// EditNode changes the node, and returns its name. It calls change again if the node has changed meanwhile.
func (c *Client) EditNode(ctx context.Context, name string, change func(*v1.Node) error) (string, error) {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.Node(ctx, name)
		if err != nil {
			return err
		}
		name = node.Name
		if err := change(node); err != nil {
			return err
		}
		body, err := json.Marshal(node)
		if err != nil {
			return err
		}
		return c.request(http.MethodPut, Nodes, "").Name(name).Body(body).Do(ctx).Error()
	})
	return name, err
}

// NodeMetrics returns what the node uses now.
func (c *Client) NodeMetrics(ctx context.Context, name string) (metricsv1beta1.NodeMetrics, error) {
	return fetch[metricsv1beta1.NodeMetrics](ctx, c.request(http.MethodGet, metricsOf(Nodes), "").Name(name))
}

// PodMetrics returns what the running pods that a query selects use now.
func (c *Client) PodMetrics(ctx context.Context, q Query) ([]metricsv1beta1.PodMetrics, error) {
	q.Resource = metricsOf(Pods)
	list, err := fetch[metricsv1beta1.PodMetricsList](ctx, c.selection(q))
	return list.Items, err
}

func metricsOf(r Resource) Resource {
	group := metricsv1beta1.SchemeGroupVersion
	return Resource{metav1.APIResource{Group: group.Group, Version: group.Version, Name: r.Name, Namespaced: r.Namespaced}}
}

// EvictionOrder is who would be evicted for want of each resource, the next victim first.
type EvictionOrder struct {
	Memory []Victim `json:"memory"`
	Disk   []Victim `json:"disk"`
	PIDs   []Victim `json:"pids"`
}

// Victim is a pod, with the figures by which it is ranked.
type Victim struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	QOSClass  v1.PodQOSClass    `json:"qosClass"`
	Priority  int32             `json:"priority"`
	Usage     resource.Quantity `json:"usage"`
	Request   resource.Quantity `json:"request"`
}

// EvictionOrder asks the agent who would go next.
func (c *Client) EvictionOrder(ctx context.Context) (EvictionOrder, error) {
	return fetch[EvictionOrder](ctx, c.rest.Get().AbsPath("/apis/minilet.dev/v1/evictionorder"))
}

// Kubeconfig has the agent issue credentials, and returns them as a kubeconfig in JSON.
func (c *Client) Kubeconfig(ctx context.Context) (json.RawMessage, error) {
	return fetch[json.RawMessage](ctx, c.rest.Post().AbsPath("/kubeconfig"))
}

// AccountKubeconfig is Kubeconfig with a ServiceAccount's token, in place of the administrator's certificate.
func (c *Client) AccountKubeconfig(ctx context.Context, namespace, account string, life time.Duration) (json.RawMessage, error) {
	return fetch[json.RawMessage](ctx, c.rest.Post().AbsPath("/kubeconfig").Param("namespace", namespace).Param("serviceAccount", account).
		Param("expirationSeconds", strconv.FormatInt(int64(life/time.Second), 10)))
}
