package workload

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/store"
)

// This file has what all kinds do alike when an edit replaces pods: stop none before its successor can start, and keep
// its place on the node for that successor.

// renderPods makes the pods of some members, present or future.
type renderPods func([]member) []*v1.Pod

// proposal is a replacement that has been put to the node, and the answer so far.
type proposal struct {
	node.Replacement
	granted  bool
	obstacle string
	withdraw func()
}

// mayReplace says whether a replacement has been granted. If not, there is another step when it is. A step asks once.
func (p *pass) mayReplace(replacement node.Replacement) bool {
	if p.asked == nil || !equality.Semantic.DeepEqual(p.asked.Replacement, replacement) {
		p.asked = &proposal{Replacement: replacement}
	}
	if !p.asked.granted {
		p.awaited = p.asked
	}
	return p.asked.granted
}

// obstacle says why old pods run on, if that is known yet.
func (p *pass) obstacle() string {
	if p.awaited == nil {
		return ""
	}
	return p.awaited.obstacle
}

// hasPlace selects the members whose pods the node has admitted, and not asked to leave.
func (p *pass) hasPlace(m member) bool {
	pod := p.pods[m.Name]
	return pod != nil && pod.Status.StartTime != nil && !store.Finished(pod) && !disrupted(pod)
}

// hasStarted selects the members that have a place, and a container that has started.
func (p *pass) hasStarted(m member) bool {
	begun := func(status v1.ContainerStatus) bool { return status.ContainerID != "" }
	if !p.hasPlace(m) {
		return false
	}
	status := &p.pods[m.Name].Status
	return status.Phase == v1.PodRunning || slices.ContainsFunc(status.InitContainerStatuses, begun) || slices.ContainsFunc(status.ContainerStatuses, begun)
}

func (p *pass) namesOf(members []member) (names []types.NamespacedName) {
	for _, m := range members {
		names = append(names, nameOf(p.pods[m.Name]))
	}
	return names
}

func (c *podSet) outdated() filter { return inRevision(c.latest().Hash).others() }

func (c *podSet) pick(g filter) []member {
	return slices.DeleteFunc(slices.Clone(c.Members), g.others())
}

// updated returns members as they would be in the latest revision.
func (c *podSet) updated(members []member) (updated []member) {
	for _, m := range members {
		updated = append(updated, member{Name: m.Name, Ordinal: m.Ordinal, Revision: c.latest().Hash})
	}
	return updated
}

// replace drops old members, of which up to so many get successors, and returns those that it has dropped. The ones that
// run go together, and only when their successors can start.
func (c *podSet) replace(p *pass, old []member, successors int32, pods renderPods) (dropped []member) {
	running := slices.DeleteFunc(slices.Clone(old), filter(p.hasStarted).others())
	if n := min(int(successors), len(running)); n > 0 && !p.mayReplace(node.Replacement{Old: p.namesOf(running), New: pods(c.updated(running[:n]))}) {
		old = slices.DeleteFunc(slices.Clone(old), p.hasStarted)
	}
	c.vacate(p, old)
	return old
}

// vacate drops members, and keeps the places of those that have one.
func (c *podSet) vacate(p *pass, members []member) {
	for _, m := range members {
		if p.hasPlace(m) {
			c.Vacated = append(c.Vacated, member{Name: m.Name, Ordinal: m.Ordinal})
		}
	}
	c.remove(among(members))
}

// keepVacated gives up all but so many of the vacated places.
func (c *podSet) keepVacated(n int32) { c.Vacated = c.Vacated[:min(int(max(n, 0)), len(c.Vacated))] }

// releaseEvictedPlaces gives up the places that evicted pods would pass on, or a drain would leave a new pod running.
func (c *podSet) releaseEvictedPlaces(p *pass) {
	evicted := func(name string) bool { return p.pods[name] != nil && disrupted(p.pods[name]) }
	c.Vacated = slices.DeleteFunc(c.Vacated, func(m member) bool { return evicted(m.Name) })
	for i, m := range c.Members {
		if evicted(m.Replaces) {
			c.Members[i].Replaces = ""
		}
	}
}

// assignPredecessor gives a new member a vacated place, or else makes it the surge of an outdated member that has none yet.
func (c *podSet) assignPredecessor(p *pass, m *member) {
	if len(c.Vacated) > 0 {
		m.Replaces, c.Vacated = c.Vacated[0].Name, c.Vacated[1:]
		return
	}
	taken := map[string]bool{}
	for _, other := range c.Members {
		taken[other.Replaces] = true
	}
	if i := slices.IndexFunc(c.Members, c.outdated().and(p.hasPlace).and(func(old member) bool { return !taken[old.Name] })); i >= 0 {
		m.Replaces = c.Members[i].Name
	}
}

// reservation is what the node is to keep for the successors that it has not admitted yet.
func (c *podSet) reservation(p *pass, pods renderPods) (r node.Reservation) {
	awaited := c.pick(func(m member) bool {
		return m.Replaces != "" && (p.pods[m.Name] == nil || p.pods[m.Name].Status.StartTime == nil)
	})
	if len(awaited)+len(c.Vacated) == 0 {
		return r
	}
	successors, stays := c.updated(c.Vacated), among(c.Members)
	var surge []member
	for _, m := range awaited {
		if m.Replaces != m.Name && stays(member{Name: m.Replaces}) {
			surge = append(surge, m)
		} else {
			successors = append(successors, m)
		}
	}
	for _, pod := range c.terminating(p) {
		r.Stopping = append(r.Stopping, nameOf(pod))
	}
	slices.SortFunc(r.Stopping, func(a, b types.NamespacedName) int { return strings.Compare(a.Name, b.Name) })
	r.Successors, r.Surge = pods(successors), pods(surge)
	return r
}
