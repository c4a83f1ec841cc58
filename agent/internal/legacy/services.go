package legacy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// servicesRecord is services.json.
type servicesRecord struct {
	Services map[string]serviceAddresses `json:"services"` // by "namespace/name"
}

// serviceAddresses has the form of a Service's State too.
type serviceAddresses struct {
	Since     time.Time        `json:"since"`
	ClusterIP netip.Addr       `json:"clusterIP,omitzero"`
	NodePorts map[string]int32 `json:"nodePorts,omitempty"` // by the port's name
	ByNumber  map[string]int32 `json:"byNumber,omitempty"`  // the same by "80/TCP"
}

// ClusterIPs are the addresses that Services held before there was a store, as far as their record can be read.
func ClusterIPs(stateDir string) (ips []netip.Addr) {
	var record servicesRecord
	if found, _ := readVersion1(filepath.Join(stateDir, "services.json"), &record, func(string) {}); found {
		for _, held := range record.Services {
			ips = append(ips, held.ClusterIP)
		}
	}
	return ips
}

// importServices gives each Service its creation time, address and node ports. No object is lost with this file, so
// damage to it holds up no deletion.
func importServices(stateDir string, tx *store.Tx, warn func(string)) error {
	var record servicesRecord
	found, err := readVersion1(filepath.Join(stateDir, "services.json"), &record, func(damage string) {
		warn(damage + ", so Services get their addresses anew.")
	})
	if !found {
		return err
	}
	for qualified, held := range record.Services {
		namespace, name, ok := strings.Cut(qualified, "/")
		if !ok {
			continue
		}
		service, from := held.standIn(namespace, name), store.Retained
		if entry, declared := tx.Get(kinds.KeyOf(service)); declared {
			service, from = entry.Object.(*v1.Service).DeepCopy(), entry.Source
		}
		service.CreationTimestamp = metav1.NewTime(held.Since).Rfc3339Copy()
		state, err := json.Marshal(held)
		if err := errors.Join(err, tx.Put(from, service), tx.SetState(service, state)); err != nil {
			return err
		}
	}
	return nil
}

// standIn holds the address and ports of a Service whose last good version is missing, until its file takes it over.
// It selects no pods. The Service controller deletes it when the store is complete.
func (held serviceAddresses) standIn(namespace, name string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID()},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeClusterIP, ClusterIP: v1.ClusterIPNone},
	}
	if held.ClusterIP.IsValid() {
		service.Spec.ClusterIP = held.ClusterIP.String()
	}
	numbers := slices.Sorted(maps.Keys(held.ByNumber))
	for _, portName := range slices.Sorted(maps.Keys(held.NodePorts)) {
		port := v1.ServicePort{Name: portName, NodePort: held.NodePorts[portName]}
		if i := slices.IndexFunc(numbers, func(number string) bool { return held.ByNumber[number] == port.NodePort }); i >= 0 {
			_, _ = fmt.Sscanf(numbers[i], "%d/%s", &port.Port, &port.Protocol) // the name alone keeps the port
			numbers = slices.Delete(numbers, i, i+1)
		}
		port.Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
		service.Spec.Type, service.Spec.Ports = v1.ServiceTypeNodePort, append(service.Spec.Ports, port)
	}
	return service
}
