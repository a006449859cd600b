package fetches

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/proxy"
)

// A filtered reader may have had no record to commit for longer than its topic keeps them. At most clients'
// defaults it would then jump to the end, past the records that it has been waiting for. So it goes on from
// the log start. Only the leader knows that, and a reply cannot wait for its own connection, so the proxy's client asks.

// logStartWait is how long the reply to an OffsetFetch waits for leaders.
const logStartWait = 3 * time.Second

// logStarts gives 0 for the partitions that are not wanted.
func (e *Editor) logStarts(ctx context.Context, name string, wanted ...int32) ([]int64, error) {
	topic, err := e.cluster.Describe(ctx, name)
	if err != nil {
		return nil, err
	}
	return e.cluster.Offsets(ctx, topic.Only(wanted...), kafka.LogStart)
}

// findLogStart follows OFFSET_OUT_OF_RANGE. It makes a gap of what lies before the start, or else lets the error stand.
func (t *filterTask) findLogStart(ctx context.Context, editor *Editor) {
	starts, err := editor.logStarts(ctx, t.at.topic, t.ref.number)
	if t.err = err; int(t.ref.number) < len(starts) && t.at.sent >= 0 && t.at.sent < starts[t.ref.number] {
		t.chunk.Gap = Gap{t.at.sent, starts[t.ref.number]}
	} else if err == nil || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return
	}
	t.p.ErrorCode = 0
}

// startRaiser raises the offsets in the reply to an OffsetFetch. sarama compares them with the log start itself, and would never fetch there.
type startRaiser struct {
	handler *handler
	reply   *kmsg.OffsetFetchResponse
	// starts is set once they have been asked for.
	starts map[string][]int64
}

func (s *startRaiser) raise(r *proxy.Reply) (verdict proxy.Verdict) {
	h := s.handler
	if s.reply == nil {
		if s.reply, verdict = proxy.DecodeReply[*kmsg.OffsetFetchResponse](r); s.reply == nil {
			return verdict
		}
		filtered := map[string][]int32{}
		h.editor.eachCommitted(s.reply, func(at topicPartition, offset *int64, _ *int32) {
			switch filter := h.reader.Decide(at.topic).Filter; {
			case filter != nil && *offset >= 0:
				filtered[at.topic] = append(filtered[at.topic], at.number)
			case filter != nil && filter.OnTable():
				h.noteUncommitted(at, time.Now())
			}
		})
		if len(filtered) == 0 {
			return proxy.Forward
		}
		go s.ask(filtered)
	}
	if s.starts == nil {
		return proxy.Park
	}
	h.editor.eachCommitted(s.reply, func(at topicPartition, offset *int64, leaderEpoch *int32) {
		if starts := s.starts[at.topic]; at.number >= 0 && int(at.number) < len(starts) && *offset >= 0 && *offset < starts[at.number] {
			h.reader.LogSkip(at.topic, at.number, *offset, starts[at.number])
			*offset, *leaderEpoch = starts[at.number], -1
		}
	})
	r.Replace(s.reply)
	return proxy.Forward
}

// ask leaves out the topics that it cannot ask about, whose offsets then stay as they are.
func (s *startRaiser) ask(partitions map[string][]int32) {
	ctx, cancel := context.WithTimeout(context.Background(), logStartWait)
	defer cancel()
	starts := map[string][]int64{}
	for topic, wanted := range partitions {
		starts[topic], _ = s.handler.editor.logStarts(ctx, topic, wanted...)
	}
	s.handler.conn.Resume(func() { s.starts = starts })
}
