package leasing

import (
	"cmp"
	"slices"

	"penstock/policy/lease/internal/stored"
)

// The states of a Status.
const (
	// stateHeld means that the holder is connected.
	stateHeld = "held"
	// stateGrace means that the holder is away and may come back.
	stateGrace = "grace"
	// stateFree means that there is no holder, but some wait or are locked out.
	stateFree = "free"
	// stateUnreadable means that this proxy cannot read the lease's format.
	stateUnreadable = "unreadable"
)

// Status describes one lease for people and scripts.
type Status struct {
	Topic string `json:"topic"`
	// Partition is -1 for a lease on the whole topic.
	Partition int32 `json:"partition"`
	// Holder reads as it does in refusals and log lines.
	Holder string `json:"holder"`
	// Generation is larger for each new lease on a partition.
	Generation int64  `json:"generation"`
	State      string `json:"state"`
	Principal  string `json:"principal"`
	Address    string `json:"address"`
	ClientID   string `json:"client_id"`
	// ProducerID is -1 for a producer that is not idempotent.
	ProducerID      int64  `json:"producer_id"`
	TransactionalID string `json:"transactional_id,omitempty"`
	// Proxies are those through which the holder is connected.
	Proxies []string `json:"proxies"`
	// ClaimTopic is set if the holder writes through one.
	ClaimTopic string `json:"claim_topic,omitempty"`
	// Waiters are in line, first to last.
	Waiters []string `json:"waiters"`
	// LockedOut were fenced or revoked, and have not yet stayed away.
	LockedOut []string `json:"locked_out"`
	// Trial marks a lease under a rule that only logs and counts.
	Trial bool `json:"trial,omitempty"`
}

// List returns every proxy's leases by topic and partition. It fails if this
// proxy has rules and its copy of the control log is not current.
func (m *Manager) List() ([]Status, error) {
	set := m.Rules()
	if err := m.log.Ready(); err != nil && len(set.All) > 0 {
		return nil, err
	}
	v, _ := m.View()
	leases := []Status{}
	for key := range v.State.Range(stored.Prefix) {
		if resource, known := stored.ParseKey(key); known {
			// With its rule gone or changed, an idle lease binds nobody.
			if l, dormant := describe(v, resource); !dormant && (l.State == stateHeld || set.Making(resource) != nil) {
				leases = append(leases, l)
			}
		}
	}
	sortLeases(leases)
	return leases, nil
}

// HeldPartitions gives the partitions of a topic whose lease has a holder.
func (m *Manager) HeldPartitions(topic string) (map[int32]bool, error) {
	leases, err := m.List()
	held := map[int32]bool{}
	for _, l := range leases {
		if l.Topic == topic && l.Holder != "" {
			held[l.Partition] = true
		}
	}
	return held, err
}

func sortLeases(leases []Status) {
	slices.SortStableFunc(leases, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
}

func describe(v View, resource stored.Resource) (l Status, dormant bool) {
	l = Status{
		Topic: resource.Topic, Partition: resource.Partition, State: stateUnreadable, ProducerID: stored.NoID,
		Proxies: []string{}, Waiters: []string{}, LockedOut: []string{}, Trial: resource.Trial,
	}
	lease, _, err := v.lease(resource.Key())
	if err != nil {
		return l, false
	}
	for _, w := range lease.Waiters {
		l.Waiters = append(l.Waiters, w.Producer.String())
	}
	for _, b := range lease.Lockouts {
		l.LockedOut = append(l.LockedOut, b.Producer.String())
	}
	if l.State = stateFree; lease.Free {
		return l, lease.Dormant()
	}
	holder := lease.Holder
	l.Holder, l.Generation, l.State = holder.String(), lease.Generation, stateGrace
	l.Principal, l.Address, l.ClientID = holder.Principal, holder.Address, holder.ClientID
	l.ProducerID, l.TransactionalID, l.ClaimTopic = holder.ID, holder.TransactionalID, holder.ClaimTopic
	for _, s := range lease.Connections {
		if v.Alive(s.Proxy) && !slices.Contains(l.Proxies, s.Proxy) {
			l.State, l.Proxies = stateHeld, append(l.Proxies, s.Proxy)
		}
	}
	return l, false
}
