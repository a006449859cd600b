package queue

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/proxy"
)

// maxPatternBytes bounds the work that a client can cause with a pattern.
const maxPatternBytes = 16 << 10

var errAroundQueue = errors.New("the subscription takes in the queue's source or its dead letters")

// checkNames refuses a member that would read records around the queue.
func (q *queue) checkNames(topics []string) error {
	if slices.Contains(topics, q.Source) || slices.Contains(topics, q.Dead) {
		return errAroundQueue
	}
	return nil
}

// checkPattern is checkNames for KIP-848, where the broker matches an RE2 pattern against whole names.
func (q *queue) checkPattern(pattern string) error {
	if len(pattern) > maxPatternBytes {
		return fmt.Errorf("a queue's member may subscribe to a pattern of at most %d bytes", maxPatternBytes)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	if compiled.Longest(); compiled.FindString(q.Source) == q.Source || compiled.FindString(q.Dead) == q.Dead {
		return errAroundQueue
	}
	return nil
}

func (h *handler) refusal(r *proxy.Request, q *queue, why error) gate.Refusal {
	if !errors.Is(why, errAroundQueue) {
		return gate.Refusal{Code: kerr.InvalidRegularExpression.Code, Message: why.Error()}
	}
	h.conn.Logger().Warn("refused a member that subscribes to a queue's source or dead letters; it must subscribe to the queue topic",
		zap.String("group", q.group), zap.String("source", q.Source), zap.String("queue_topic", q.Queue), zap.ByteString("client_id", r.ClientID()))
	return gate.Refusal{
		Code:    kerr.PolicyViolation.Code,
		Message: fmt.Sprintf("group %q is a queue; subscribe to its queue topic, which the proxy's log names, and not to its source or dead letters", q.group),
	}
}

// heartbeat decides a KIP-848 heartbeat. outcome is that of the work for which it was parked, if it was.
func (h *handler) heartbeat(r *proxy.Request, q *queue, request *kmsg.ConsumerGroupHeartbeatRequest, outcome *error) proxy.Verdict {
	if request.MemberEpoch < 0 {
		if outcome == nil {
			return h.leave(q, []string{request.MemberID})
		}
		return proxy.Forward
	}
	err := q.checkNames(request.SubscribedTopicNames)
	if pattern := kafka.OrEmpty(request.SubscribedTopicRegex); err == nil && pattern != "" {
		if outcome == nil {
			return h.park(func() error { return q.checkPattern(pattern) }) // compiling can take too long for a loop
		}
		err = *outcome
	}
	if err != nil {
		return r.Answer(gate.HeartbeatRefusal(request, h.refusal(r, q, err)))
	}
	q.client.HeartbeatMillis.CompareAndSwap(0, 1000) // until a reply says, which may wait behind an OffsetFetch
	onReply(r, func(reply *kmsg.ConsumerGroupHeartbeatResponse) {
		if millis := reply.HeartbeatIntervalMillis; millis > 0 {
			q.client.HeartbeatMillis.Store(millis)
		}
	})
	return proxy.Forward
}
