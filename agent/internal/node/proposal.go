package node

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// proposal is an edit of a running pod, which stops only for a successor that can start.
type proposal struct {
	running, successor *seat
	answer             func(obstacle string)
	told               refusal
	// granted is kept until the successor asks for its place, so that two edits do not count on the same room.
	granted bool
}

// Propose asks whether an edited pod could take the place of the one that bears its name. answer hears what is in the
// way, whenever that changes, and last an empty string. It is called with the node locked, and must not block. Another
// proposal or a Request for that name takes this one back.
func (n *Node) Propose(edited *v1.Pod, answer func(obstacle string)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	successor := newSeat(Request{Pod: edited}, n.policies)
	running := n.seats[successor.name()]
	if !n.future.members.Has(running) {
		answer("")
		return
	}
	n.proposals[running] = &proposal{running: running, successor: successor, answer: answer}
	n.reviewProposals()
}

// reviewProposals tries the open proposals one by one, and then together, as two pods that swap ports need.
func (n *Node) reviewProposals() {
	if n.policies == nil {
		return
	}
	var granted, open, blocked []*proposal
	for _, p := range n.proposals {
		if p.granted {
			granted = append(granted, p)
		} else {
			open = append(open, p)
		}
	}
	slices.SortFunc(open, func(a, b *proposal) int { return seatsByPrecedence(a.running, b.running) })
	for _, p := range open {
		why := n.obstacle(append(granted, p))
		// An edit that sends the pod to another node is meant to stop it.
		if why == (refusal{}) || wrongNode(&p.successor.Pod.Spec, n.object) != (refusal{}) {
			n.grant(p)
			granted = append(granted, p)
			continue
		}
		if blocked = append(blocked, p); why != p.told {
			p.told = why
			p.answer(why.message)
		}
	}
	if len(blocked) > 0 && n.obstacle(append(granted, blocked...)) == (refusal{}) {
		for _, p := range blocked {
			n.grant(p)
		}
	}
}

func (n *Node) grant(p *proposal) {
	p.granted = true
	p.answer("")
	if equality.Semantic.DeepEqual(p.running.requests, p.successor.requests) && slices.Equal(p.running.ports, p.successor.ports) {
		delete(n.proposals, p.running)
	}
}

// obstacle is the first thing that would keep an open proposal's successor waiting, if all these edits were made.
func (n *Node) obstacle(edits []*proposal) (why refusal) {
	enter := func(s *seat) { n.future.add(s); n.bookQuotas(s, add) }
	leave := func(s *seat) { n.future.remove(s); n.bookQuotas(s, deduct) }
	for _, p := range edits {
		leave(p.running)
	}
	for _, p := range edits {
		if s := p.successor; !p.granted {
			why = cmp.Or(why, s.violation, n.overQuota(s))
			if crowded := n.site().crowdedOut(s, n.future); crowded != (refusal{}) && n.site().victims(s, n.future) == nil {
				why = cmp.Or(why, crowded)
			}
		}
		enter(p.successor)
	}
	for _, p := range edits {
		leave(p.successor)
		enter(p.running)
	}
	return why
}
