package runtime

import (
	"os"

	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/network"
)

// BridgeSettings are what the built-in bridge takes from the host's network.
type BridgeSettings = network.BridgeSettings

// ConfigureBridge applies new settings to the built-in bridge and to the pods that run on it. It returns the pods whose
// addresses the bridge no longer serves, which have to be replaced.
func (r *Runtime) ConfigureBridge(settings BridgeSettings) (stranded []types.UID, err error) {
	return r.network.ConfigureBridge(settings, func() (map[types.UID]string, error) {
		folders, err := os.ReadDir(r.sandboxRoot())
		namespaces := map[types.UID]string{}
		for _, folder := range folders {
			uid := types.UID(folder.Name())
			namespaces[uid] = r.sandbox(uid).path(netNamespace.file)
		}
		return namespaces, err
	})
}
