package copies

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// inherited are the operations that a copy with no ACL of its own has only if its sources do.
const inherited = 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDelete

// Revision ends when the copies change. What Operations has said is then out of date.
func (g *Guard) Revision() context.Context { return g.revision.Load().current }

// Operations gives the broker's bit field for each topic, less what the guard withholds on a copy. It is for a
// principal whose reads the proxy makes itself, and asks through that principal's client. It waits for the network.
func (g *Guard) Operations(ctx context.Context, principal kmsg.Requestor, topics []string) (map[string]int32, error) {
	current, sources, err := g.awaitSources(ctx, topics)
	if err != nil {
		return nil, err
	}
	e := newKnownRights(current.lineage)
	if err := e.ask(ctx, principal, slices.Concat(topics, slices.Concat(slices.Collect(maps.Values(sources))...))); err != nil {
		return nil, err
	}
	var wider []string
	probes := map[string]bool{}
	for topic, from := range sources {
		if slices.ContainsFunc(from, func(source string) bool { return e.operations[topic]&^e.operations[source]&inherited != 0 }) {
			wider = append(wider, topic)
			e.addProbes(topic, probes)
		}
	}
	if len(wider) > 0 {
		if err := e.ask(ctx, principal, slices.Collect(maps.Keys(probes))); err != nil {
			return nil, err
		}
		if e.acls, err = g.acls.list(context.WithoutCancel(ctx)); err != nil { // others share the result
			return nil, err
		}
	}
	operations := maps.Clone(e.operations)
	for _, topic := range wider {
		from, _ := e.sources(topic, e.inherits)
		for _, source := range from {
			operations[topic] &= e.operations[source] | ^inherited
		}
	}
	return operations, nil
}

// awaitSources gives the sources of those topics that are copies, once every glob among them has been listed.
func (g *Guard) awaitSources(ctx context.Context, topics []string) (*revision, map[string][]string, error) {
	for {
		current, sources, allListed := g.revision.Load(), map[string][]string{}, true
		for _, topic := range topics {
			if current.enforced && current.isCopy(topic) {
				from, listed := current.sources(topic, everyStep)
				sources[topic], allListed = from, allListed && listed
			}
		}
		if allListed {
			return current, sources, nil
		}
		select {
		case <-current.current.Done():
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("list the sources of a copy: %w", ctx.Err())
		}
	}
}

// ask learns the rights to those of the names that it does not know yet.
func (e *knownRights) ask(ctx context.Context, principal kmsg.Requestor, names []string) error {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, asked := e.operations[name]
		return asked
	})
	if len(names) == 0 {
		return nil
	}
	reply, err := kafka.TopicRightsRequest(names...).RequestWith(ctx, principal)
	if err != nil {
		return fmt.Errorf("ask for the rights to topics: %w", err)
	}
	e.learn(names, reply)
	return nil
}
