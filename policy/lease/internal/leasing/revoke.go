package leasing

import (
	"context"
	"fmt"

	"penstock/policy/lease/internal/stored"
)

// Revoke takes a partition's lease from its holder, which is then refused until
// it has stayed away for the rule's lockout. If the lease is on the whole topic,
// that is what ends; stored.WholeTopic ends all of a topic's. It returns the leases
// as they were, also those that it ended before an error. by names the caller in the log.
func (m *Manager) Revoke(ctx context.Context, topic string, partition int32, by string) ([]Status, error) {
	revoked := []Status{}
	if len(m.Rules().All) == 0 {
		return revoked, nil
	}
	state, err := m.log.Sync(ctx)
	if err != nil {
		return revoked, err
	}
	// Only these generations are meant, and not a waiter that follows one.
	meant := make(map[stored.Resource]int64)
	for key := range state.Range(stored.TopicPrefix(topic)) {
		resource, known := stored.ParseKey(key)
		if !known || resource.Topic != topic || partition != stored.WholeTopic && resource.Partition != partition && resource.Partition != stored.WholeTopic {
			continue
		}
		lease, _, err := View{State: state}.lease(key)
		if err != nil {
			return revoked, fmt.Errorf("%s: %w", resource, err)
		}
		meant[resource] = lease.Generation
	}
	for {
		v := View{State: state}
		edits := revocations(v, meant)
		if len(edits) == 0 {
			sortLeases(revoked)
			return revoked, nil
		}
		command, count := pack(edits)
		result, err := m.log.Apply(ctx, command)
		if err != nil {
			return revoked, err
		}
		if state = result.State; result.Won {
			for _, e := range edits[:count] {
				m.report.revoked(e, by)
				was, _ := describe(v, e.resource)
				revoked = append(revoked, was)
			}
		}
	}
}

func revocations(v View, meant map[stored.Resource]int64) (edits []edit) {
	for resource, generation := range meant {
		if lease, position, _ := v.lease(resource.Key()); lease != nil && !lease.Free && lease.Generation == generation {
			edits = append(edits, ending(resource, position, lease, (*stored.Lease).Revoke))
		} else {
			delete(meant, resource)
		}
	}
	return edits
}
