package pod

import (
	"fmt"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/podenv"
)

// nodeIPOf is the node's address as a container of this pod gets it in a variable, if it does.
func nodeIPOf(pod *v1.Pod, c *v1.Container) netip.Addr {
	if !podenv.NeedsNodeIP(pod, c) {
		return netip.Addr{}
	}
	ip, _ := netip.ParseAddr(pod.Status.HostIP)
	return ip
}

// restartForNodeIP restarts each container whose variables hold an address that the node has lost, or the loopback that
// stood in before it had one: nothing else can change a process's environment. It leaves work that is meant to end.
func (w *worker) restartForNodeIP(now time.Time) {
	s := w.state
	for i := range s.Containers {
		r := s.current(i)
		if s.Ending != nil || !r.live() || r.Outdated || s.policy(i) != v1.RestartPolicyAlways {
			continue
		}
		if r.NodeIP.IsValid() && w.manager.Node.Superseded(r.NodeIP) {
			w.manager.inform(w.containerReference(i), "NodeAddressChanged",
				fmt.Sprintf("Restarting container %s, whose variables have %s for the node's address, which is now %s", s.container(i).Name, r.NodeIP, w.manager.Node.IP()))
			s.outdate(i, now)
		}
	}
}
