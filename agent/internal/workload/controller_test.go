package workload

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestLargeWorkloadTakesOneStepForManyChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.apply("Deployment", "v1", "TEMPLATE, replicas: 500")
		go w.controller.Run(t.Context())
		synctest.Wait()
		_, start := w.store.Deployments.Snapshot("")
		for _, pod := range w.wanted {
			pod = pod.DeepCopy()
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
			w.store.Pods.Put(pod)
			time.Sleep(time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var steps, ready int32
		_ = w.store.Deployments.Watch(ctx, start, func(change store.Change[*appsv1.Deployment]) error { // until the timeout
			steps, ready = steps+1, change.Object.Status.ReadyReplicas
			return nil
		})
		if steps > 10 || ready != 500 {
			t.Errorf("%d steps have shown %d ready pods", steps, ready)
		}
	})
}

func TestStepHangsOnlyIfOneClaimTakesTooLong(t *testing.T) {
	for delay, want := range map[time.Duration]bool{pulse.Patience / 2: false, 2 * pulse.Patience: true} {
		synctest.Test(t, func(t *testing.T) {
			w, hung := newWorld(t), false
			w.controller.MakeClaim = func(*v1.PersistentVolumeClaim) error {
				time.Sleep(delay)
				hung = hung || w.controller.Responsive() != nil
				return nil
			}
			w.apply("StatefulSet", "v1", "TEMPLATE, replicas: 5, podManagementPolicy: Parallel, "+
				"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]")
			if hung != want {
				t.Errorf("with %v for each claim, taken for hung: %t", delay, hung)
			}
		})
	}
}
