package copies

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
)

const (
	requestTimeout = 10 * time.Second
	retryPause     = time.Second
	// refreshPause spaces the rounds while many topics or definitions change.
	refreshPause = 100 * time.Millisecond
	// authorizerInterval is how often a cluster without an authorizer is asked whether it has gained one.
	authorizerInterval = 30 * time.Second
	// recordsAtOnce keeps a command small.
	recordsAtOnce = 64
	// missingGrace is how long a record outlasts its topic, since a broker may not yet know a new one.
	missingGrace = time.Minute
)

// Run keeps up with the cluster's topics until ctx ends. It asks nothing while there is no copy.
func (g *Guard) Run(ctx context.Context) error {
	s := &refresher{guard: g, stopTopics: func() {}, stopGlobs: func() {}}
	defer s.watch(nil, nil)
	for {
		var again <-chan time.Time
		filters := g.filters.Revision()
		if err := s.round(ctx); err != nil {
			g.logger.Debug("could not refresh the copies", zap.Error(err))
			again = time.After(retryPause)
		} else if !s.secured {
			again = time.After(authorizerInterval)
		}
		select {
		case <-ctx.Done():
		case <-g.changed:
		case <-filters.Done():
		case <-again:
		}
		if !wake.Pause(ctx, refreshPause) {
			return nil
		}
	}
}

// refresher belongs to Run.
type refresher struct {
	guard                 *Guard
	secured               bool
	globs                 []setting.Pattern // that are being watched
	stopTopics, stopGlobs func()
	missingSince          map[string]time.Time // of the recorded topics that the last round did not find
}

func (s *refresher) round(ctx context.Context) (err error) {
	s.guard.mu.Lock()
	defined, state, recorded := s.guard.defined(), s.guard.recordedAt, s.guard.records
	s.guard.mu.Unlock()
	if len(defined)+len(recorded) == 0 {
		s.watch(nil, nil)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !s.secured {
		if s.secured, err = s.guard.cluster.HasAuthorizer(ctx); err != nil {
			return err
		}
		if s.guard.update(func() { s.guard.unsecured = !s.secured }); !s.secured && !s.guard.filters.HasEntries() {
			return nil
		}
	}
	wanted, globs := newLineage(defined).byName, s.guard.revision.Load().sourceGlobs()
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(recorded)), maps.Keys(wanted)))))
	listed, err := s.guard.cluster.List(ctx, func(topic string) bool {
		_, named := slices.BinarySearch(names, topic)
		return named || anyCovers(globs, topic)
	})
	if err != nil {
		return err
	}
	topics := map[string]kafka.Topic{}
	for _, topic := range listed {
		topics[topic.Name] = topic
	}
	watched := make([]kafka.Topic, len(names))
	for i, name := range names {
		watched[i] = topics[name]
		watched[i].Name = name
	}
	s.guard.update(func() { s.guard.topics, s.guard.matches = topics, matchGlobs(globs, listed, s.guard.cluster.Owns) })
	s.watch(watched, globs)
	return s.store(ctx, state, names, recorded.revised(wanted, topics, s.ended(recorded, topics)))
}

// watch has a change to the topics, or to those that a source's glob matches, start a round.
func (s *refresher) watch(topics []kafka.Topic, globs []setting.Pattern) {
	s.stopTopics()
	if s.stopTopics = func() {}; len(topics) > 0 {
		s.stopTopics = s.guard.cluster.Watch(kafka.Watch{Topics: topics, Changed: s.guard.changed})
	}
	if slices.Equal(globs, s.globs) {
		return // a new watch would report every match as news
	}
	s.stopGlobs()
	if s.globs, s.stopGlobs = globs, func() {}; len(globs) > 0 {
		s.stopGlobs = s.guard.cluster.Watch(kafka.Watch{Match: func(topic string) bool { return anyCovers(globs, topic) }, Changed: s.guard.changed})
	}
}

// ended returns a test of whether the topic that a record was made for has been deleted.
func (s *refresher) ended(recorded records, topics map[string]kafka.Topic) func(name string) bool {
	since := map[string]time.Time{}
	for name := range recorded {
		if _, exists := topics[name]; !exists {
			since[name] = cmp.Or(s.missingSince[name], time.Now())
		}
	}
	s.missingSince = since
	return func(name string) bool {
		if topic, exists := topics[name]; exists {
			return topic.HexID() != recorded[name].TopicID
		}
		return time.Since(since[name]) > missingGrace
	}
}

// store brings the control log nearer to next. Its change starts the next round.
func (s *refresher) store(ctx context.Context, state *control.State, names []string, next records) error {
	if _, acting := s.guard.control.Self(); !acting {
		return nil
	}
	var puts, deletes []control.Command
	for _, name := range names {
		if _, err := storedRecords().Get(state, name); err != nil {
			continue
		}
		if r, kept := next[name]; kept {
			puts = append(puts, storedRecords().Set(state, name, &r))
		} else {
			deletes = append(deletes, storedRecords().Set(state, name, nil))
		}
	}
	var command control.Command
	for _, change := range slices.Concat(puts, deletes) { // a record goes only after its sources have passed on
		if len(command.If) < recordsAtOnce {
			command = command.And(change)
		}
	}
	if len(command.If) == 0 {
		return nil
	}
	_, err := s.guard.control.Apply(ctx, command)
	return err
}
