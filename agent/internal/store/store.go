// Package store holds, in memory, the Kubernetes objects that the local API serves.
//
// Stored objects are immutable: DeepCopy one before changing it. A writer never waits for a reader, and memory is
// bounded by the live objects plus a short history per table, however many watchers there are and however slow.
package store

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
)

// FileAnnotation names the file, relative to the manifest directory, that declares an object.
const FileAnnotation = "minilet.dev/file"

// How many changes a table remembers. A watcher that falls further behind has to list again.
const (
	history = 512
	// Kinds that change far less often than pods.
	smallHistory = 128
	// A ConfigMap or Secret may hold a megabyte, and they seldom change.
	bulkyHistory = 32
)

// Store has one table per kind. It is safe for concurrent use.
type Store struct {
	Pods       *Table[*v1.Pod]
	ConfigMaps *Table[*v1.ConfigMap]
	Secrets    *Table[*v1.Secret]
	Claims     *Table[*v1.PersistentVolumeClaim]
	// Namespaces also lists "default" and every namespace in use, declared or not.
	Namespaces *Table[*v1.Namespace]
	Nodes      *Table[*v1.Node]
	Events     *Table[*v1.Event]
	Manifests  *Table[*Manifest]

	PriorityClasses *Table[*schedulingv1.PriorityClass]
	LimitRanges     *Table[*v1.LimitRange]
	ResourceQuotas  *Table[*v1.ResourceQuota]

	Deployments            *Table[*appsv1.Deployment]
	ReplicaSets            *Table[*appsv1.ReplicaSet]
	ReplicationControllers *Table[*v1.ReplicationController]
	DaemonSets             *Table[*appsv1.DaemonSet]
	StatefulSets           *Table[*appsv1.StatefulSet]
	Jobs                   *Table[*batchv1.Job]
	CronJobs               *Table[*batchv1.CronJob]

	Services       *Table[*v1.Service]
	EndpointSlices *Table[*discoveryv1.EndpointSlice]

	recorder *recorder
	supplies sync.Map // by pod UID
}

// New returns a store that holds only the default namespace. Events are logged to log, and name nodeName as their source.
func New(log *slog.Logger, nodeName string) *Store {
	// Counting on from the clock makes resource versions grow across restarts, with nothing kept on disk.
	revision := new(atomic.Int64)
	revision.Store(time.Now().UnixMicro())

	core, apps, batch := v1.SchemeGroupVersion, appsv1.SchemeGroupVersion, batchv1.SchemeGroupVersion
	s := &Store{
		Pods:       newTable[*v1.Pod](core.WithKind("Pod"), revision, history),
		ConfigMaps: newTable[*v1.ConfigMap](core.WithKind("ConfigMap"), revision, bulkyHistory),
		Secrets:    newTable[*v1.Secret](core.WithKind("Secret"), revision, bulkyHistory),
		Claims:     newTable[*v1.PersistentVolumeClaim](core.WithKind("PersistentVolumeClaim"), revision, history),
		Namespaces: newTable[*v1.Namespace](core.WithKind("Namespace"), revision, history),
		Nodes:      newTable[*v1.Node](core.WithKind("Node"), revision, bulkyHistory),
		Events:     newTable[*v1.Event](core.WithKind("Event"), revision, history),
		Manifests:  newTable[*Manifest](ManifestKind, revision, history),

		PriorityClasses: newTable[*schedulingv1.PriorityClass](schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), revision, smallHistory),
		LimitRanges:     newTable[*v1.LimitRange](core.WithKind("LimitRange"), revision, smallHistory),
		ResourceQuotas:  newTable[*v1.ResourceQuota](core.WithKind("ResourceQuota"), revision, smallHistory),

		Deployments:            newTable[*appsv1.Deployment](apps.WithKind("Deployment"), revision, smallHistory),
		ReplicaSets:            newTable[*appsv1.ReplicaSet](apps.WithKind("ReplicaSet"), revision, smallHistory),
		ReplicationControllers: newTable[*v1.ReplicationController](core.WithKind("ReplicationController"), revision, smallHistory),
		DaemonSets:             newTable[*appsv1.DaemonSet](apps.WithKind("DaemonSet"), revision, smallHistory),
		StatefulSets:           newTable[*appsv1.StatefulSet](apps.WithKind("StatefulSet"), revision, smallHistory),
		Jobs:                   newTable[*batchv1.Job](batch.WithKind("Job"), revision, smallHistory),
		CronJobs:               newTable[*batchv1.CronJob](batch.WithKind("CronJob"), revision, smallHistory),

		Services:       newTable[*v1.Service](core.WithKind("Service"), revision, smallHistory),
		EndpointSlices: newTable[*discoveryv1.EndpointSlice](discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), revision, smallHistory),
	}
	s.recorder = newRecorder(s.Events, log, nodeName)
	implyNamespaces(s.Namespaces, s.Pods, s.ConfigMaps, s.Secrets, s.Claims, s.LimitRanges, s.ResourceQuotas,
		s.Deployments, s.ReplicaSets, s.ReplicationControllers, s.DaemonSets, s.StatefulSets, s.Jobs, s.CronJobs, s.Services)
	return s
}

// ConfigMap looks up one ConfigMap.
func (s *Store) ConfigMap(namespace, name string) (*v1.ConfigMap, bool) {
	return s.ConfigMaps.Get(namespace, name)
}

// Secret looks up one Secret.
func (s *Store) Secret(namespace, name string) (*v1.Secret, bool) {
	return s.Secrets.Get(namespace, name)
}

// Record adds an event about an object, and logs it. Repeats are counted on one Event. The newest 1000 are kept,
// each for an hour, with messages cut to 1 KiB.
func (s *Store) Record(about v1.ObjectReference, eventType, reason, message string) {
	s.recorder.record(about, eventType, reason, message)
}
