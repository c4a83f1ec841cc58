//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/minilet/minilet/test/internal/node"
)

func (u *kubectlUser) restConfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", u.kubeconfig)
	u.must(err)
	return config
}

func TestKubectlInformerStaysInSyncAcrossAnAgentRestart(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		const spec = `containers: [{name: main, args: [wait]}]`
		kept, removed := u.ApplyPod("kept", spec), u.ApplyPod("removed", spec)
		kept.Await(node.Ready)
		removed.Await(node.Ready)

		pods := dynamic.NewForConfigOrDie(u.restConfig()).Resource(schema.GroupVersionResource{Version: "v1", Resource: "pods"})
		informer := kubectlInformer(pods)
		deleted := make(chan string, 100)
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
			key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
			deleted <- key
		}})
		u.must(err)
		go informer.RunWithContext(t.Context())
		u.Eventually(func() error { return kubectlInSync(informer.GetStore(), u.Pods(), "default/kept", "default/removed") })

		u.KillAgent()
		removed.Remove()
		added := u.ApplyPod("added", spec)
		u.StartAgent()
		added.Await(node.Ready)
		u.Eventually(func() error { return kubectlInSync(informer.GetStore(), u.Pods(), "default/added", "default/kept") })
		if first := <-deleted; first != "default/removed" || len(deleted) > 0 {
			t.Errorf("the informer saw %s deleted, and %d more", first, len(deleted))
		}
	})
}

func kubectlInformer(resource dynamic.ResourceInterface) cache.SharedInformer {
	return cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return resource.List(ctx, options)
		},
		WatchFuncWithContext: resource.Watch,
	}, &unstructured.Unstructured{}, 0)
}

// kubectlInSync checks that a cache holds just these pods, each at the version that the agent has.
func kubectlInSync(cached cache.Store, pods []v1.Pod, keys ...string) error {
	if got := slices.Sorted(slices.Values(cached.ListKeys())); !slices.Equal(got, keys) {
		return fmt.Errorf("the informer has %v, want %v", got, keys)
	}
	for _, pod := range pods {
		item, _, _ := cached.Get(&pod)
		if object, ok := item.(metav1.Object); !ok || object.GetResourceVersion() != pod.ResourceVersion {
			return fmt.Errorf("the informer lacks version %s of pod %s", pod.ResourceVersion, pod.Name)
		}
	}
	return nil
}

func TestKubectlListenerIsOnLoopbackUntilItIsGivenAnAddress(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		connect := func() string {
			u := &kubectlUser{n, t, n.WriteFile("kubeconfig", n.Minilet("kubeconfig"))}
			u.kubectl("get nodes", node.Name)
			return u.restConfig().Host
		}
		if server := connect(); server != "https://127.0.0.1:6487" {
			t.Errorf("with no setting, the kubeconfig names %s", server)
		}
		n.StopAgent()
		other := must(net.Listen("tcp", ":6487"))
		defer other.Close()
		n.StartAgent()
		n.AwaitEvent(node.Name, "APIPortTaken", "port "+strings.TrimPrefix(connect(), "https://127.0.0.1:"))
		n.StopAgent()
		n.Flags = append(n.Flags, "--api-listen=192.0.2.77:6443") // which no interface has
		n.StartAgent()
		if !strings.Contains(n.Minilet("kubeconfig"), "server: https://192.0.2.77:6443\n") {
			t.Error("the kubeconfig does not name the listener's address")
		}
	})
}
