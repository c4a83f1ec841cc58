package agent

import (
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/manifest"
	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/workload"
)

// directorySource hands each object of the manifest directory to the part that it is for.
type directorySource struct {
	*parts
	pulse    *pulse.Pulse  // of the loop that calls apply
	read     chan struct{} // closed after the first update
	markRead func()
	complete atomic.Bool // what has not been declared does not exist
}

func newDirectorySource(p *parts, loop *pulse.Pulse) *directorySource {
	read := make(chan struct{})
	return &directorySource{parts: p, pulse: loop, read: read, markRead: sync.OnceFunc(func() { close(read) })}
}

func (s *directorySource) apply(update manifest.Update) {
	// Pods and workloads come last, to find what they name, and the room of those that go.
	var pods []*v1.Pod
	var workloads []store.Object
	var policiesChanged bool
	for _, change := range update.Changes {
		s.pulse.Beat()
		policiesChanged = policiesChanged || slices.Contains([]string{"PriorityClass", "LimitRange", "ResourceQuota", "Namespace"}, change.Key.Kind)
		if declared, ok := change.Object.(*v1.Pod); ok {
			pods = append(pods, declared)
		} else if !workload.IsKind(change.Key.Kind) {
			s.applyChange(change)
		} else if change.Object != nil {
			workloads = append(workloads, change.Object)
		} else {
			s.pulse.Await(func() { s.workloads.Withdraw(workload.Key(change.Key)) })
		}
	}
	s.pulse.Await(s.services.Sync)
	starting := !s.complete.Load()
	if policiesChanged && !starting {
		s.node.PoliciesChanged()
	}
	s.node.SortByPrecedence(pods)
	for _, declared := range pods {
		s.pulse.Beat()
		s.workloads.BarePods().Declare(declared)
	}
	for _, declared := range workloads {
		s.pulse.Await(func() { s.workloads.Declare(declared) })
	}
	if update.Complete && !s.complete.Swap(true) {
		s.pulse.Await(s.workloads.WithdrawUndeclared)
		s.pods.WithdrawUndeclared()
	}
	if starting { // Admission opens only now, so that nothing is preempted for room that a removed pod is about to free.
		s.node.PoliciesChanged()
	}
	for _, file := range update.Files {
		s.pulse.Beat()
		s.reportFile(file)
	}
	for _, name := range update.RemovedFiles {
		s.store.Manifests.Delete("", name)
	}
	s.markRead()
}

func (s *directorySource) applyChange(change manifest.Change) {
	key := change.Key
	switch key.Kind {
	case "Pod":
		s.workloads.BarePods().Withdraw(types.NamespacedName{Namespace: key.Namespace, Name: key.Name})
	case "Namespace":
		mirror(s.store.Namespaces, change)
	case "PriorityClass":
		mirror(s.store.PriorityClasses, change)
	case "LimitRange":
		mirror(s.store.LimitRanges, change)
	case "ResourceQuota":
		mirror(s.store.ResourceQuotas, change)
	case "Service":
		s.applyService(change)
	case "ConfigMap":
		mirror(s.store.ConfigMaps, change)
		s.pods.Changed(key.Kind, key.Namespace, key.Name)
	case "Secret":
		mirror(s.store.Secrets, change)
		s.pods.Changed(key.Kind, key.Namespace, key.Name)
	case "PersistentVolumeClaim":
		s.applyClaim(change)
		s.pods.Changed(key.Kind, key.Namespace, key.Name)
	}
}

func mirror[T store.Object](table *store.Table[T], change manifest.Change) {
	if object, ok := change.Object.(T); ok {
		table.Put(object)
	} else {
		table.Delete(change.Key.Namespace, change.Key.Name)
	}
}

func (s *directorySource) applyClaim(change manifest.Change) {
	key := change.Key
	claim, declared := change.Object.(*v1.PersistentVolumeClaim)
	if !declared {
		s.volumes.UndeclareClaim(key.Namespace, key.Name)
	} else if err := s.volumes.DeclareClaim(claim); err != nil {
		about := v1.ObjectReference{APIVersion: "v1", Kind: key.Kind, Namespace: key.Namespace, Name: key.Name}
		s.store.Record(about, v1.EventTypeWarning, "ProvisioningFailed", err.Error())
	}
}

// reportFile publishes a file's state, with an event for each problem that is new.
func (s *directorySource) reportFile(file *store.Manifest) {
	var before store.ManifestStatus
	if previous, ok := s.store.Manifests.Get("", file.Name); ok {
		before = previous.Status
	}
	about := v1.ObjectReference{APIVersion: store.ManifestKind.GroupVersion().String(), Kind: store.ManifestKind.Kind, Name: file.Name}
	report := func(reason string, problems, known []string) {
		for _, problem := range problems {
			if !slices.Contains(known, problem) {
				s.store.Record(about, v1.EventTypeWarning, reason, problem)
			}
		}
	}
	report("InvalidManifest", file.Status.Errors, before.Errors)
	report("ManifestWarning", file.Status.Warnings, before.Warnings)
	s.store.Manifests.Put(file)
}
