package tableset

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/setting"
	"penstock/sow/internal/define"
)

// maxNamedHolders keeps a reason short in a large fleet. The status lists them all.
const maxNamedHolders = 5

var (
	errNoRole    = errors.New("this proxy holds no tables, since its cluster.roles lack tables")
	errNotListed = errors.New("this proxy does not hold it, since its sow_limits.hold does not name it")
	errNoDataDir = errors.New("this proxy does not hold it, since it has storage: disk and the proxy has no data_dir")
)

// Holder is another proxy that holds a table.
type Holder struct {
	Address string `json:"address"`
	// Admin is the URL of its HTTP side, if that is known.
	Admin string `json:"admin,omitempty"`
}

// Holders is all that do.
type Holders []Holder

// String says where a caller can turn.
func (holders Holders) String() string {
	if len(holders) == 0 {
		return "no live proxy says that it holds it"
	}
	var names []string
	for _, h := range holders[:min(len(holders), maxNamedHolders)] {
		if h.Admin == "" {
			names = append(names, h.Address)
		} else {
			names = append(names, fmt.Sprintf("%s (%s)", h.Address, h.Admin))
		}
	}
	if more := len(holders) - len(names); more > 0 {
		names = append(names, fmt.Sprint("and ", more, " more"))
	}
	return "ask a proxy that holds it: " + strings.Join(names, ", ")
}

// whyNotHeld is nil if this proxy keeps a table's rows. It needs mu.
func (s *Set) whyNotHeld(t *define.Table) error {
	switch {
	case !s.holdsRows:
		return errNoRole
	case s.hold != nil && !slices.ContainsFunc(s.hold, func(p setting.Pattern) bool { return p.Match(t.Name) }):
		return errNotListed
	case s.lacksDisk(t):
		return errNoDataDir
	}
	return nil
}

// lacksDisk can be true only of a table that was defined at run time, through another proxy. It needs mu.
func (s *Set) lacksDisk(t *define.Table) bool { return t.OnDisk && s.disk == nil }

// advertise tells the other proxies what this one holds.
func (s *Set) advertise(entries map[string]Entry) {
	var held []string
	for name, e := range entries {
		if e.Indexer != nil {
			held = append(held, name)
		}
	}
	s.host.Control.SetHolds(held)
}

func (s *Set) holdersOf(table string) (holders Holders) {
	for _, peer := range s.host.Control.Holders(table) {
		holders = append(holders, Holder{Address: peer.Address, Admin: peer.Admin})
	}
	return holders
}
