package copies

import (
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
	// surveyPause spaces the surveys while many topics or definitions change.
	surveyPause = 100 * time.Millisecond
	// authorizerInterval is how often a cluster without an authorizer is asked whether it has gained one.
	authorizerInterval = 30 * time.Second
	// recordsAtOnce keeps a command small.
	recordsAtOnce = 64
)

// record is kept in the control log for as long as a copy's topic exists. So the copy stays closed
// after its definition has gone, and on a proxy whose config lacks it.
type record struct {
	TopicID string            `json:"topic_id"`
	Sources []setting.Pattern `json:"sources"`
}

func shelf() control.Shelf[record] { return control.Shelf[record]{Prefix: "copy/", Format: 1} }

func (g *Guard) readRecords(state *control.State) map[string]record {
	records := map[string]record{}
	for _, name := range shelf().Names(state) {
		if r, err := shelf().Get(state, name); err != nil {
			g.logger.Error("a copy's sources cannot be read", zap.Error(err))
		} else {
			records[name] = *r
		}
	}
	return records
}

// Run keeps up with the cluster's topics until ctx ends. It asks nothing while there is no copy.
func (g *Guard) Run(ctx context.Context) error {
	s := &surveyor{Guard: g, stopTopics: func() {}, stopGlobs: func() {}}
	defer s.watch(nil, nil)
	for {
		var again <-chan time.Time
		if err := s.round(ctx); err != nil {
			g.logger.Debug("could not survey the copies", zap.Error(err))
			again = time.After(retryPause)
		} else if !s.secured {
			again = time.After(authorizerInterval)
		}
		select {
		case <-ctx.Done():
		case <-g.changed:
		case <-again:
		}
		if !wake.Pause(ctx, surveyPause) {
			return nil
		}
	}
}

// surveyor belongs to Run.
type surveyor struct {
	*Guard
	secured               bool
	globs                 []setting.Pattern // that are being watched
	stopTopics, stopGlobs func()
}

func (s *surveyor) round(ctx context.Context) (err error) {
	s.mu.Lock()
	defined, recorded := s.defined(), slices.Collect(maps.Keys(s.records))
	s.mu.Unlock()
	if len(defined)+len(recorded) == 0 {
		s.watch(nil, nil)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !s.secured {
		if s.secured, err = s.cluster.HasAuthorizer(ctx); err != nil {
			return err
		}
		if s.update(func() { s.unsecured = !s.secured }); !s.secured {
			return nil
		}
	}
	wanted, globs := newLineage(defined).byName, s.edition.Load().sourceGlobs()
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(recorded, maps.Keys(wanted)))))
	listed, err := s.cluster.List(ctx, func(topic string) bool {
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
	s.update(func() { s.topics, s.matches = topics, matchGlobs(globs, listed, s.cluster.Owns) })
	s.watch(watched, globs)
	return s.record(ctx, names, wanted, topics)
}

// watch has a change to the topics, or to those that a source's glob matches, start a round.
func (s *surveyor) watch(topics []kafka.Topic, globs []setting.Pattern) {
	s.stopTopics()
	if s.stopTopics = func() {}; len(topics) > 0 {
		s.stopTopics = s.cluster.Watch(kafka.Watch{Topics: topics, Changed: s.changed})
	}
	if slices.Equal(globs, s.globs) {
		return // a new watch would report every match as news
	}
	s.stopGlobs()
	if s.globs, s.stopGlobs = globs, func() {}; len(globs) > 0 {
		s.stopGlobs = s.cluster.Watch(kafka.Watch{Match: func(topic string) bool { return anyCovers(globs, topic) }, Changed: s.changed})
	}
}

// record brings the control log nearer to the survey. Its change starts the next round.
func (s *surveyor) record(ctx context.Context, names []string, wanted map[string][]setting.Pattern, topics map[string]kafka.Topic) error {
	if _, acting := s.control.Self(); !acting {
		return nil
	}
	state, agreed := s.control.State(), !s.control.Status().PoliciesDiffer
	var command control.Command
	for _, name := range names {
		stored, err := shelf().Get(state, name)
		topic, exists := topics[name]
		switch outdated := stored == nil || !exists || stored.TopicID != topic.HexID(); {
		case err != nil || len(command.If) == recordsAtOnce:
		case exists && wanted[name] != nil && (outdated || agreed): // proxies that disagree would never stop writing
			command = command.And(shelf().Set(state, name, &record{topic.HexID(), wanted[name]}))
		case outdated:
			command = command.And(shelf().Set(state, name, nil))
		}
	}
	if len(command.If) == 0 {
		return nil
	}
	_, err := s.control.Apply(ctx, command)
	return err
}
