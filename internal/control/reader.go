package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
	"penstock/internal/kafka"
)

const fetchWait = 500 * time.Millisecond

// errBroken marks a log that cannot be replayed from where the reader stands.
var errBroken = errors.New("the control log cannot be replayed")

// reader is the goroutine that replays the log.
type reader struct {
	log     *Log
	topic   kafka.Topic
	checked bool
	session *session
	machine *replay.Machine
	// delay is the pause after the next failure.
	delay     time.Duration
	complaint string
}

func (r *reader) run(ctx context.Context) {
	for {
		member := r.log.hasPolicy()
		err := r.follow(ctx, member)
		if r.log.endUnread(); ctx.Err() != nil {
			break
		}
		if err != nil && !r.log.wakeReader.Wait(ctx, r.failed(err, member)) {
			break
		}
	}
	r.unload(errors.New("the proxy is shutting down"))
}

// failed notes an error, and says how long to pause.
func (r *reader) failed(err error, member bool) time.Duration {
	l := r.log
	broken := errors.Is(err, errBroken)
	if broken {
		r.unload(err)
	}
	l.mu.Lock()
	l.readErr = err
	l.mu.Unlock()
	if (member || broken) && r.complaint != err.Error() {
		r.complaint = err.Error()
		l.logger.Warn("cannot read the control log", zap.Error(err))
	}
	longest := l.heartbeatInterval()
	switch {
	case r.session != nil:
		longest /= 4
	case !member && !errors.Is(err, kerr.UnknownTopicOrPartition):
		longest = 3 * l.config.HeartbeatTimeout // it may well have no credentials
	}
	r.delay = min(max(2*r.delay, 20*time.Millisecond), longest)
	return r.delay
}

// follow reads until an error, or until a first policy calls for a check of the topic.
func (r *reader) follow(ctx context.Context, member bool) error {
	if err := r.find(ctx, member); err != nil {
		return err
	}
	if r.session == nil {
		if err := r.load(ctx); err != nil {
			return err
		}
	}
	l := r.log
	l.mu.Lock()
	r.session.writable = r.checked
	l.mu.Unlock()
	l.endUnread()
	l.wakeMember.Send()
	for r.checked || !l.hasPolicy() {
		found, err := r.fetch(ctx, r.session.client, r.machine.Next())
		if err != nil {
			return err
		}
		batch, err := r.replay(r.machine, found)
		if err != nil {
			return err
		}
		r.delay, r.complaint = 0, ""
		l.update(func() (Change, []verdict) { return l.publish(batch) })
	}
	return nil
}

// find describes the topic, which a member first creates or checks.
func (r *reader) find(ctx context.Context, member bool) error {
	l := r.log
	ctx, cancel := context.WithTimeout(ctx, max(l.config.HeartbeatTimeout, 10*time.Second))
	defer cancel()
	topic, err := l.config.Cluster.Describe(ctx, l.name)
	missing := errors.Is(err, kerr.UnknownTopicOrPartition)
	if member && (missing || err == nil && (!r.checked || topic.ID != r.topic.ID)) {
		topic, err = l.config.Cluster.EnsureTopic(ctx, kafka.TopicSpec{
			Name: l.name, Partitions: 1,
			Require: map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
			Prefer:  map[string]string{"segment.bytes": "16777216", "max.message.bytes": "1048588"},
		})
		missing, r.checked = false, err == nil
	}
	if err == nil && len(topic.Leaders) != 1 {
		err = &kafka.MisfitError{Topic: l.name, Reasons: []string{"it must have one partition"}}
	}
	if r.topic.Name != "" && (missing || err == nil && topic.ID != r.topic.ID) {
		r.topic, r.checked = kafka.Topic{}, r.checked && member
		r.forget("the control topic was deleted")
	}
	if err == nil {
		r.topic = topic
	}
	return err
}

func (r *reader) unreadable(stored *kgo.Record, err error) error {
	return fmt.Errorf("%w past the record at offset %d of topic %s: %w", errBroken, stored.Offset, r.topic.Name, err)
}

// fetch gives records that follow on from offset with no gap.
func (r *reader) fetch(ctx context.Context, client *kgo.Client, offset int64) (kgo.FetchPartition, error) {
	found, next, err := kafka.Fetch{Topic: r.topic, Offset: offset, Wait: fetchWait}.Do(ctx, client)
	if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && next-offset != int64(len(found.Records)) {
		return found, fmt.Errorf("%w: topic %s has a gap at or after offset %d", errBroken, r.topic.Name, offset)
	}
	return found, err
}

// batch is what one fetch did to the machine.
type batch struct {
	change         Change
	steps          []step
	start, covered int64
}

type step struct {
	record     replay.Record
	outcome    replay.Outcome
	generation int64
}

func (r *reader) replay(machine *replay.Machine, found kgo.FetchPartition) (batch, error) {
	b := batch{start: found.LogStartOffset}
	for _, stored := range found.Records {
		if stored.Attrs.IsControl() {
			machine.Skip()
			continue
		}
		record, err := replay.Decode(stored.Value)
		if err != nil {
			return b, r.unreadable(stored, err)
		}
		outcome := machine.Apply(record)
		b.steps = append(b.steps, step{record, outcome, machine.Next()})
		b.change.Proxies = b.change.Proxies || outcome.Proxies
		if record.Type == replay.TypeSnapshot && record.Chunk.Completes(stored.Offset) {
			b.covered = max(b.covered, record.Chunk.Covers)
		}
		if record.Type == replay.TypeCommand && outcome.Won {
			for _, key := range record.Command.Delete {
				b.change.Keys = append(b.change.Keys, string(key))
			}
			for _, put := range record.Command.Put {
				b.change.Keys = append(b.change.Keys, string(put.Key))
			}
		}
	}
	if len(found.Records) > 0 {
		b.change.State = machine.State()
	}
	return b, nil
}
