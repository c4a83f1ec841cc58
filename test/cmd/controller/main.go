//go:build cluster

// Controller is an ordinary Kubernetes controller, for tests to run in a pod. It knows nothing of minilet.
//
// It finds the API by client-go's in-cluster configuration, and competes for the Lease "controller". While it leads, it
// annotates each ConfigMap that has the label "wanted" with its own name, and records an event about that.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
)

type controller struct {
	client          kubernetes.Interface
	events          record.EventRecorder
	namespace, name string
}

func main() {
	config := must(rest.InClusterConfig())
	c := controller{
		client: must(kubernetes.NewForConfig(config)), name: must(os.Hostname()),
		namespace: string(must(os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace"))),
	}
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: c.client.CoreV1().Events("")})
	c.events = broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "controller"})

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: must(resourcelock.New(resourcelock.LeasesResourceLock, c.namespace, "controller", c.client.CoreV1(), c.client.CoordinationV1(),
			resourcelock.ResourceLockConfig{Identity: c.name, EventRecorder: c.events})),
		// Long enough that a leader outlasts a restart of the API on a loaded machine.
		LeaseDuration: 5 * time.Minute, RenewDeadline: 4 * time.Minute, RetryPeriod: 500 * time.Millisecond, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: c.lead, OnStoppedLeading: func() { log.Print("stopped") }},
	})
}

func (c controller) lead(ctx context.Context) {
	wanted := coreinformers.NewFilteredConfigMapInformer(c.client, c.namespace, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = "wanted" })
	must(wanted.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) { c.annotate(ctx, object.(*v1.ConfigMap)) }}))
	wanted.RunWithContext(ctx)
}

func (c controller) annotate(ctx context.Context, seen *v1.ConfigMap) {
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"seen-by": %q}}}`, c.name)
	if _, err := c.client.CoreV1().ConfigMaps(c.namespace).Patch(ctx, seen.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		log.Print(err)
		return
	}
	c.events.Event(seen, v1.EventTypeNormal, "Seen", "Seen by "+c.name)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
