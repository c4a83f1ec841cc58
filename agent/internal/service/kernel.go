package service

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/minilet/minilet/runtime/ipfamily"
)

// writeRoutes brings the kernel in line with the routes. An address becomes local only after the rules that guard it.
func (m *Manager) writeRoutes(routes []route) error {
	if !m.written || !slices.EqualFunc(routes, m.routes, route.equal) {
		previous, known := m.routes, m.written
		m.written = false
		if err := m.install(routes, known); err != nil {
			return fmt.Errorf("write the rules for Services: %w", err)
		}
		m.routes = routes
		if err := forgetStaleFlows(previous, routes, known); err != nil {
			return fmt.Errorf("drop UDP flows to pods that have left their Service: %w", err)
		}
		m.written = true
	}
	var announced []netip.Addr
	for _, r := range routes {
		if r.announced {
			announced = append(announced, r.address)
		}
	}
	return m.announcer.Take(announced)
}

// install puts just these routes in the kernel, or none if they would cut the host off. known says that it has m.routes.
func (m *Manager) install(routes []route, known bool) error {
	if !known {
		for _, table := range m.tables {
			table.Forget()
		}
	}
	onlyBackendsDiffer := known && slices.EqualFunc(routes, m.routes, route.sameFrontend)
	if len(routes) == 0 {
		return m.uninstall()
	} else if !onlyBackendsDiffer {
		if clash := checkRanges(m.config.CIDRs); clash != nil {
			return errors.Join(clash, m.uninstall())
		}
	}
	if err := m.writeTables(routes); err != nil {
		return err
	}
	var err error
	if !onlyBackendsDiffer {
		err = m.routeAddresses(routes)
	}
	if m.config.Forward != nil && slices.ContainsFunc(routes, func(r route) bool { return !r.internal && r.reaches(elsewhere) }) {
		err = errors.Join(err, m.config.Forward())
	}
	return err
}

func (m *Manager) uninstall() error {
	return errors.Join(m.announcer.Release(), m.routeAddresses(nil), m.writeTables(nil))
}

func (m *Manager) writeTables(routes []route) (err error) {
	for _, family := range ipfamily.Both {
		cidr := m.config.CIDRs.Of(family)
		err = errors.Join(err, m.tables[family].Write(tableFor(cidr, inFamilyOf(cidr, routes))))
	}
	return err
}

// inFamilyOf gives none for a range that is not valid.
func inFamilyOf(cidr netip.Prefix, routes []route) []route {
	return slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return r.family() != ipfamily.Of(cidr.Addr()) })
}
