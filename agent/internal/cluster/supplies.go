package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/podenv"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/versioned"
)

var (
	claims  = resource[v1.PersistentVolumeClaim]{coreGroup, "persistentvolumeclaims"}
	volumes = resource[v1.PersistentVolume]{coreGroup, "persistentvolumes"}
)

const (
	parcelVersion = 1
	// firstReadTimeout is how long a new pod waits in silence for the objects that it names.
	firstReadTimeout = 5 * time.Second
)

// parcel is what one pod has been given. It stands in for whatever the API server cannot be asked.
type parcel struct {
	Version int `json:"version"`
	store.Supplies
	// Renewals say when each token is due.
	Renewals map[string]time.Time `json:"renewals,omitempty"`
	Services []v1.EnvVar          `json:"services,omitempty"`
}

// supplier gives the cluster's pods their ConfigMaps, Secrets, tokens, volumes and Service variables.
type supplier struct {
	config     Config
	client     *client
	configMaps *watches[v1.ConfigMap]
	secrets    *watches[v1.Secret]
	services   *serviceList

	mu      sync.Mutex
	parcels map[types.UID]*parcel
	alarms  map[types.UID]*time.Timer // for the next token
}

func openSupplier(config Config, api *client) (*supplier, error) {
	s := &supplier{
		config: config, client: api, services: newServiceList(),
		configMaps: newWatches(resource[v1.ConfigMap]{coreGroup, "configmaps"}, api, "ConfigMap", config.Pods.Changed),
		secrets:    newWatches(resource[v1.Secret]{coreGroup, "secrets"}, api, "Secret", config.Pods.Changed),
		parcels:    map[types.UID]*parcel{}, alarms: map[types.UID]*time.Timer{},
	}
	entries, err := os.ReadDir(folder(config.RunDir))
	for _, entry := range entries {
		uid, path := types.UID(strings.TrimSuffix(entry.Name(), ".json")), filepath.Join(folder(config.RunDir), entry.Name())
		kept, unreadable := versioned.Read[parcel](path, parcelVersion)
		if unreadable != nil || path != s.parcelFile(uid) {
			err = errors.Join(err, os.Remove(path)) // the cluster has it all
			continue
		}
		s.parcels[uid] = &kept
		config.Store.PutSupplies(uid, kept.Supplies)
	}
	return s, err
}

func (s *supplier) parcelFile(pod types.UID) string {
	return filepath.Join(folder(s.config.RunDir), string(pod)+".json")
}

// keepSupplies follows the Services, and takes back the supplies of pods that have ended.
func (s *supplier) keepSupplies(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { s.services.follow(ctx, s.client, outages(s.config.Log, "read the cluster's Services")) })
	s.config.Store.Pods.Follow(ctx, func([]*v1.Pod) { s.releaseAbsent() }, func(change store.Change[*v1.Pod]) {
		if pod := change.Object; store.FromCluster(pod) && (change.Type == watch.Deleted || store.Finished(pod)) {
			s.release(pod.UID)
		}
	})
}

func (s *supplier) stopWatches() {
	s.configMaps.stop()
	s.secrets.stop()
}

// Supply is never called twice at once for one pod.
func (s *supplier) Supply(ctx context.Context, pod *v1.Pod) error {
	last, next := s.parcel(pod.UID), &parcel{Version: parcelVersion}
	named := map[string][]string{}
	for _, reference := range podenv.References(pod) {
		named[reference.Kind] = append(named[reference.Kind], reference.Name)
	}
	s.configMaps.acquire(pod, named["ConfigMap"])
	s.secrets.acquire(pod, named["Secret"])
	if last == nil {
		// Not even an optional object may be taken for missing before the API server has said so.
		first, cancel := context.WithTimeout(ctx, firstReadTimeout)
		defer cancel()
		if err := errors.Join(s.configMaps.await(first, pod.UID), s.secrets.await(first, pod.UID), s.services.await(first)); err != nil {
			return err
		}
		last = new(parcel)
	}
	next.ConfigMaps, next.Secrets = s.configMaps.current(pod.UID, last.ConfigMaps), s.secrets.current(pod.UID, last.Secrets)
	next.Services = s.services.variables(pod, last.Services)
	err := errors.Join(s.resolveClaims(ctx, pod.Namespace, named["PersistentVolumeClaim"], last, next), s.renewTokens(ctx, pod, last, next))
	s.keep(pod.UID, last, next)
	return err
}

// ServiceVariables describe the Services as they are now, or as they last were.
func (s *supplier) ServiceVariables(pod *v1.Pod) []v1.EnvVar {
	var last []v1.EnvVar
	if kept := s.parcel(pod.UID); kept != nil {
		last = kept.Services
	}
	return s.services.variables(pod, last)
}

func (s *supplier) resolveClaims(ctx context.Context, namespace string, names []string, last, next *parcel) error {
	next.Volumes = map[string]v1.PersistentVolumeSource{}
	var faults []error
	for _, name := range names {
		source, known := last.Volumes[name]
		if !known {
			var err error
			if source, err = s.volumeOf(ctx, namespace, name); err != nil {
				faults = append(faults, fmt.Errorf("persistentvolumeclaim %q: %w", name, err))
				continue
			}
		}
		next.Volumes[name] = source
	}
	return errors.Join(faults...)
}

func (s *supplier) volumeOf(ctx context.Context, namespace, name string) (none v1.PersistentVolumeSource, _ error) {
	claim, err := claims.in(s.client, namespace).get(ctx, name)
	if err != nil {
		return none, err
	}
	if claim.Status.Phase != v1.ClaimBound {
		return none, errors.New("it is not bound")
	}
	volume, err := volumes.in(s.client, "").get(ctx, claim.Spec.VolumeName)
	switch {
	case err != nil:
		return none, err
	case volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID:
		return none, fmt.Errorf("volume %s belongs to another claim", volume.Name)
	}
	return volume.Spec.PersistentVolumeSource, nil
}

func (s *supplier) parcel(pod types.UID) *parcel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.parcels[pod]
}

func (s *supplier) keep(pod types.UID, last, next *parcel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parcels[pod] = next
	s.config.Store.PutSupplies(pod, next.Supplies)
	if sameOnTheWire(last, next) {
		return
	}
	content, err := json.Marshal(next)
	if err := errors.Join(err, durable.Write(s.parcelFile(pod), content)); err != nil {
		s.config.Log.Warn("A pod will need the API server after the agent's next start", "uid", pod, "error", err)
	}
}

func (s *supplier) release(pod types.UID) {
	s.configMaps.release(pod)
	s.secrets.release(pod)
	s.mu.Lock()
	defer s.mu.Unlock()
	if alarm := s.alarms[pod]; alarm != nil {
		alarm.Stop()
	}
	delete(s.alarms, pod)
	delete(s.parcels, pod)
	s.config.Store.DeleteSupplies(pod)
	_ = os.Remove(s.parcelFile(pod)) // it may have had none
}

// releaseAbsent makes up for the ends that were missed. A pod is a resident before it is supplied, so that is asked second.
func (s *supplier) releaseAbsent() {
	s.mu.Lock()
	supplied := slices.Collect(maps.Keys(s.parcels))
	s.mu.Unlock()
	present := map[types.UID]bool{}
	for _, pod := range s.config.Node.Residents() {
		present[pod.UID] = true
	}
	for _, uid := range supplied {
		if !present[uid] {
			s.release(uid)
		}
	}
}
