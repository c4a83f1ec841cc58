// Package announce takes further addresses on the host's subnets, for LoadBalancers, unless another machine has them.
//
// The kernel answers the neighbours for an address, so it works while the agent is down, and the kernel is also the only
// record of which are taken. All of the host's ports answer on a local address, so taking one has two steps, between which
// the caller closes them: Want says when it is free, and Take takes it.
package announce

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// How soon an address that could not be had is asked for again.
const firstRetry, lastRetry = 2 * time.Second, 5 * time.Minute

// State is how far an address has got.
type State int

// The states of an address.
const (
	Pending State = iota
	Free          // Take takes it, or has
	Own           // the host has it anyway
)

// Status is what has become of a wanted address.
type Status struct {
	State  State
	Reason error // why it is pending, unless the first probe is still under way
}

// Announcer is safe for concurrent use. No method waits for the network.
type Announcer struct {
	changed func()

	mu       sync.Mutex
	host     *hostnet.Host
	requests map[netip.Addr]*request // nil until those of an earlier agent have been read
}

// A request is for one address on one link.
type request struct {
	Status
	link  string // "" if an earlier agent took the address, until it is wanted
	taken bool   // the kernel is known to have it
	stop  func() // ends the probes or announcements
}

// New returns an Announcer that calls changed when Want has something new to say.
func New(changed func()) *Announcer { return &Announcer{changed: changed} }

// SetHost takes the host's network after each change. The next Want and Take act on it.
func (a *Announcer) SetHost(host hostnet.Host) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.host = &host
	for _, r := range a.requests {
		r.taken = false // a link that was down for a moment has lost its IPv6 addresses
	}
}

// Want starts probing for those of the addresses that are new, and gives up all others, also an earlier agent's.
func (a *Announcer) Want(addresses []netip.Addr) (map[netip.Addr]Status, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.adopt()
	if err == nil && a.host == nil && len(addresses) > 0 {
		var host hostnet.Host
		if host, err = hostnet.Read(); err == nil {
			a.host = &host
		}
	}
	if err != nil {
		return nil, err
	}
	statuses, links := map[netip.Addr]Status{}, map[netip.Addr]string{}
	for _, address := range addresses {
		if a.host.Holds(address) {
			statuses[address] = Status{State: Own}
		} else if link, err := linkFor(*a.host, address); err != nil {
			statuses[address] = Status{Reason: err}
		} else {
			links[address] = link
		}
	}
	err = a.giveUpAllBut(links)
	for address, link := range links {
		if a.requests[address] == nil {
			a.requests[address] = a.probe(address, link)
		}
		statuses[address] = a.requests[address].Status
	}
	return statuses, err
}

func (a *Announcer) adopt() error {
	if a.requests != nil {
		return nil
	}
	taken, err := takenAddresses()
	if err != nil {
		return err
	}
	a.requests = map[netip.Addr]*request{}
	for _, address := range taken {
		a.requests[address] = &request{Status: Status{State: Free}, stop: func() {}}
	}
	return nil
}

func (a *Announcer) giveUpAllBut(links map[netip.Addr]string) (err error) {
	for address, r := range a.requests {
		if link, wanted := links[address]; wanted && (r.link == link || r.link == "") {
			r.link = link
		} else if releaseErr := r.release(address); releaseErr != nil {
			err = errors.Join(err, releaseErr)
		} else {
			delete(a.requests, address)
		}
	}
	return err
}

func (r *request) release(address netip.Addr) error {
	if r.stop(); r.State != Free {
		return nil
	}
	r.taken = false
	if err := remove(address); err != nil {
		return fmt.Errorf("give up %s: %w", address, err)
	}
	return nil
}

// probe asks for an address in the background, ever more rarely, until it is free.
func (a *Announcer) probe(address netip.Addr, link string) *request {
	ctx, stop := context.WithCancel(context.Background())
	r := &request{link: link, stop: stop}
	go func() {
		for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
			reason := checkFree(ctx, link, address)
			if ctx.Err() != nil {
				return
			}
			a.mu.Lock()
			if r.Reason = reason; reason == nil {
				r.State = Free
			}
			a.mu.Unlock()
			// Two machines that began together have each heard the other, and must not do so for good.
			if a.changed(); reason == nil || !sleep(ctx, wait+rand.N(wait)) {
				return
			}
		}
	}()
	return r
}

// Take makes those of the addresses local that are free, and tells the neighbours of each that was not local before.
func (a *Announcer) Take(addresses []netip.Addr) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for address, r := range a.requests {
		if r.taken || r.State != Free || !slices.Contains(addresses, address) {
			continue
		}
		isNew, addErr := add(r.link, address)
		if r.taken = addErr == nil; !r.taken {
			err = errors.Join(err, fmt.Errorf("take %s on %s: %w", address, r.link, addErr))
		} else if isNew {
			r.stop()
			ctx, stop := context.WithCancel(context.Background())
			r.stop = stop
			go tellNeighbours(ctx, r.link, address)
		}
	}
	return err
}

// Release takes every address out of the kernel, until the next Take.
func (a *Announcer) Release() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.adopt()
	for address, r := range a.requests {
		if r.State == Free {
			err = errors.Join(err, r.release(address))
		}
	}
	return err
}

// Close ends the probes and announcements, and leaves the addresses taken.
func (a *Announcer) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.requests {
		r.stop()
	}
}

// sleep says whether the whole time has passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
