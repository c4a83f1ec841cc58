// Package store holds, in memory, the Kubernetes objects that the local API serves.
//
// Stored objects are immutable: DeepCopy one before changing it. A writer never waits for a reader, and memory is
// bounded by the live objects plus a short history per table, however many watchers there are and however slow.
package store

import (
	"log/slog"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
)

// FileAnnotation names the file, relative to the manifest directory, that declares an object.
const FileAnnotation = "minilet.dev/file"

// How many changes a table remembers. A watcher that falls further behind has to list again.
const (
	history = 512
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

	recorder *recorder
}

// New returns a store that holds only the default namespace. Events are logged to log, and name nodeName as their source.
func New(log *slog.Logger, nodeName string) *Store {
	// Counting on from the clock makes resource versions grow across restarts, with nothing kept on disk.
	revision := new(atomic.Int64)
	revision.Store(time.Now().UnixMicro())

	core := v1.SchemeGroupVersion
	s := &Store{
		Pods:       newTable[*v1.Pod](core.WithKind("Pod"), revision, history),
		ConfigMaps: newTable[*v1.ConfigMap](core.WithKind("ConfigMap"), revision, bulkyHistory),
		Secrets:    newTable[*v1.Secret](core.WithKind("Secret"), revision, bulkyHistory),
		Claims:     newTable[*v1.PersistentVolumeClaim](core.WithKind("PersistentVolumeClaim"), revision, history),
		Namespaces: newTable[*v1.Namespace](core.WithKind("Namespace"), revision, history),
		Nodes:      newTable[*v1.Node](core.WithKind("Node"), revision, bulkyHistory),
		Events:     newTable[*v1.Event](core.WithKind("Event"), revision, history),
		Manifests:  newTable[*Manifest](ManifestKind, revision, history),
	}
	s.recorder = newRecorder(s.Events, log, nodeName)
	implyNamespaces(s.Namespaces, s.Pods, s.ConfigMaps, s.Secrets, s.Claims)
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
