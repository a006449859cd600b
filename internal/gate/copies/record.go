package copies

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// maxSources bounds a record. A copy of more counts as a copy of every topic.
const maxSources = 256

// record is kept in the control log for as long as a copy's topic exists. So the copy stays closed
// after its definition has gone or changed, and on a proxy whose config lacks it.
type record struct {
	TopicID string            `json:"topic_id"`
	Sources []setting.Pattern `json:"sources"`
}

// records is keyed by the copy's name.
type records map[string]record

func storedRecords() control.Collection[record] {
	return control.Collection[record]{Prefix: "copy/", Format: 1}
}

// readRecords leaves out, and logs, those that it cannot read.
func readRecords(state *control.State, logger *zap.Logger) records {
	all := records{}
	for _, name := range storedRecords().Names(state) {
		if r, err := storedRecords().Get(state, name); err != nil {
			logger.Error("a copy's sources cannot be read", zap.Error(err))
		} else {
			all[name] = *r
		}
	}
	return all
}

// with adds sources to a topic's record. The earlier ones stay, since their records may.
func (r record) with(topicID string, sources ...setting.Pattern) record {
	if r.TopicID == topicID {
		sources = slices.Concat(r.Sources, sources)
	}
	sources = slices.Compact(slices.Sorted(slices.Values(sources)))
	if len(sources) > maxSources {
		sources = []setting.Pattern{"*"}
	}
	return record{topicID, sources}
}

// copies leaves out the names that another topic has taken.
func (all records) copies(topics map[string]kafka.Topic) (copies []Copy) {
	for name, r := range all {
		if topic, exists := topics[name]; !exists || topic.HexID() == r.TopicID {
			copies = append(copies, Of([]string{name}, r.Sources...)...)
		}
	}
	return copies
}

// revised gives the records as they should be. The sources of a copy that has ended pass to
// the copies that were made of it, which nothing else would lead back to them.
func (all records) revised(wanted map[string][]setting.Pattern, topics map[string]kafka.Topic, ended func(name string) bool) records {
	next := maps.Clone(all)
	for name := range all {
		if !ended(name) {
			continue
		}
		sources := next[name].Sources
		if delete(next, name); wanted[name] != nil {
			continue // it is being rebuilt
		}
		for derived, r := range next {
			if slices.Contains(r.Sources, setting.Pattern(name)) {
				next[derived] = r.with(r.TopicID, sources...)
			}
		}
	}
	for name, sources := range wanted {
		if topic, exists := topics[name]; exists {
			next[name] = next[name].with(topic.HexID(), sources...)
		}
	}
	return next
}

// Remember has the control log know a copy before anything is written to it. That is for a topic
// that its definition names only by a glob.
func (g *Guard) Remember(ctx context.Context, topic kafka.Topic, source string) error {
	plan := func(_ control.ProxyID, state *control.State) (control.Command, error) {
		stored, err := storedRecords().Get(state, topic.Name)
		if err != nil {
			return control.Command{}, err
		} else if stored == nil {
			stored = new(record)
		}
		return storedRecords().Set(state, topic.Name, new(stored.with(topic.HexID(), setting.Pattern(source)))), nil
	}
	if command, err := plan("", g.control.State()); !g.revision.Load().enforced && !g.filters.HasEntries() || err == nil && len(command.Put) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := g.control.Edit(ctx, plan); err != nil {
		return fmt.Errorf("note that %s holds records of %s: %w", topic.Name, source, err)
	}
	return nil
}
