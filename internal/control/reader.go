package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/backoff"
	"penstock/internal/control/internal/replay"
	"penstock/internal/kafka"
)

const fetchWait = 500 * time.Millisecond

// errBroken marks a log that cannot be replayed from where the reader stands.
var errBroken = errors.New("the control log cannot be replayed")

const rewriteRemedy = "delete the topic on the brokers and restart no proxy until it is back: those that have read it write its contents back"

// reader is the goroutine that replays the log.
type reader struct {
	log     *Log
	topic   kafka.Topic
	checked bool
	// client serves one session, so that nothing it has buffered reaches the next.
	client  *kafka.Client
	session *session
	// lost is a history that Kafka no longer has, until it has been written back.
	lost *lostHistory
	// foreignSeen keeps a mirror's records from flooding the proxy's log.
	foreignSeen bool
	machine     *replay.Machine
	// failures counts those in a row, until their pause is at its limit.
	failures    int
	lastWarning string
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
	if (member || broken) && r.lastWarning != err.Error() {
		r.lastWarning = err.Error()
		l.logger.Warn("cannot read the control log", zap.Error(err))
	}
	longest := l.heartbeatInterval()
	switch {
	case r.session != nil:
		longest /= 4
	case !member && !errors.Is(err, kerr.UnknownTopicOrPartition):
		longest = 3 * l.config.HeartbeatTimeout // it may well have no credentials
	}
	delay := backoff.Policy{First: 20 * time.Millisecond, Max: longest}.Delay(r.failures)
	if delay < longest {
		r.failures++
	}
	return delay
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
		found, err := r.fetch(ctx, r.machine.Next())
		if err != nil {
			return err
		}
		batch, err := r.replay(r.machine, found)
		if err != nil {
			return err
		}
		r.failures, r.lastWarning = 0, ""
		l.update(func() (Change, []completion) { return l.publish(batch) })
	}
	return nil
}

// find describes the topic, which a member first creates or checks.
func (r *reader) find(ctx context.Context, member bool) error {
	l := r.log
	ctx, cancel := context.WithTimeout(ctx, max(l.config.HeartbeatTimeout, 10*time.Second))
	defer cancel()
	if r.checked = r.checked && member; !member && r.lost != nil {
		r.forget("the last policy went before the control log was written back")
	}
	if err := r.connect(); err != nil {
		return err
	}
	topic, err := r.client.Describe(ctx, l.name)
	missing := errors.Is(err, kerr.UnknownTopicOrPartition)
	if err == nil && r.topic.Name != "" && topic.ID != r.topic.ID {
		r.forgetTopic()
	}
	if member && (missing || err == nil && (!r.checked || topic.ID != r.topic.ID)) {
		topic, err = l.ensureTopic(ctx, r.lost != nil || r.session != nil)
		_, mismatch := errors.AsType[*kafka.SpecMismatchError](err)
		missing, r.checked = missing && mismatch, err == nil
	}
	if err == nil && len(topic.Leaders) != 1 {
		err = &kafka.SpecMismatchError{Topic: l.name, Reasons: []string{"it must have one partition"}}
	}
	if r.topic.Name != "" && (missing || err == nil && topic.ID != r.topic.ID) {
		r.forgetTopic()
	}
	if err == nil {
		r.topic = topic
	}
	return err
}

func (r *reader) forgetTopic() {
	r.forget("the control topic was deleted")
	r.topic = kafka.Topic{}
}

// decode gives ok as false for what has no effect: a marker, a mirrored copy of another log's record, or a stray write.
func (r *reader) decode(stored *kgo.Record) (_ replay.Record, ok bool, _ error) {
	if stored.Attrs.IsControl() {
		return replay.Record{}, false, nil
	}
	record, err := replay.Decode(stored.Value, logID(r.topic))
	switch {
	case errors.Is(err, replay.ErrForeign):
		r.log.metrics.foreign.Inc()
		if !r.foreignSeen {
			r.foreignSeen = true
			r.log.logger.Warn("ignoring records that something else, such as MirrorMaker, writes to the control topic", zap.Int64("offset", stored.Offset))
		}
	case err != nil:
		return record, false, r.unreadable(stored, err)
	}
	return record, err == nil, nil
}

func (r *reader) unreadable(stored *kgo.Record, err error) error {
	err = fmt.Errorf("%w past the record at offset %d of topic %s: %w", errBroken, stored.Offset, r.topic.Name, err)
	if errors.Is(err, replay.ErrNewer) {
		return err
	}
	return fmt.Errorf("%w; %s", err, rewriteRemedy)
}

// fetch gives records that follow on from offset with no gap.
func (r *reader) fetch(ctx context.Context, offset int64) (kgo.FetchPartition, error) {
	found, next, err := kafka.Fetch{Topic: r.topic, Offset: offset, Wait: fetchWait}.Do(ctx, r.client.Kafka())
	if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && next-offset != int64(len(found.Records)) {
		return found, fmt.Errorf("%w: topic %s has a gap at or after offset %d; if this lasts, %s", errBroken, r.topic.Name, offset, rewriteRemedy)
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
		record, ok, err := r.decode(stored)
		if err != nil {
			return b, err
		} else if !ok {
			machine.Skip()
			continue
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
