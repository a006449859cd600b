package lease

import (
	"context"
	"fmt"

	"penstock/policy/lease/internal/ledger"
)

// AllPartitions has Revoke end every lease on a topic.
const AllPartitions = ledger.WholeTopic

// Revoke takes a partition's lease from its holder, which is then refused until
// it has stayed away for the rule's lockout. If the lease is on the whole topic,
// that is what ends. It returns the leases as they were, also those that it
// ended before an error. by names the caller in the log.
func (m *Manager) Revoke(ctx context.Context, topic string, partition int32, by string) ([]Lease, error) {
	revoked := []Lease{}
	if len(m.rules.Load().list) == 0 {
		return revoked, nil
	}
	state, err := m.log.Sync(ctx)
	if err != nil {
		return revoked, err
	}
	// Only these generations are meant, and not a waiter that follows one.
	meant := make(map[ledger.Resource]int64)
	for key := range state.Range(ledger.TopicPrefix(topic)) {
		resource, known := ledger.ParseKey(key)
		if !known || resource.Topic != topic || partition != AllPartitions && resource.Partition != partition && resource.Partition != ledger.WholeTopic {
			continue
		}
		lease, _, err := view{state: state}.lease(key)
		if err != nil {
			return revoked, fmt.Errorf("%s: %w", resource, err)
		}
		meant[resource] = lease.Generation
	}
	for {
		v := view{state: state}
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

func revocations(v view, meant map[ledger.Resource]int64) (edits []edit) {
	for resource, generation := range meant {
		if lease, position, _ := v.lease(resource.Key()); lease != nil && !lease.Free && lease.Generation == generation {
			edits = append(edits, ending(resource, position, lease, (*ledger.Record).Revoke))
		} else {
			delete(meant, resource)
		}
	}
	return edits
}
