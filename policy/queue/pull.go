package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/stored"
)

// fillGrace is how long after its timeout a batch may still arrive.
const fillGrace = 10 * time.Second

// Pull gives a consumer over HTTP a batch.
func (m *Manager) Pull(ctx context.Context, group string, pull groups.Pull) (messages []groups.Message, err error) {
	q, err := m.need(group)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, pull.Timeout+fillGrace)
	defer cancel()
	defer context.AfterFunc(m.stopping, cancel)()
	id := rand.Text()[:16]
	batch, done, err := q.tail.await(ctx, q.link, id)
	if err != nil {
		return nil, err
	}
	defer done()
	_, err = q.send(ctx, stored.Request{Verb: stored.StartPull, ID: id, Count: pull.Count, TimeoutMillis: pull.Timeout.Milliseconds(), Dead: pull.DeadLetters})
	for err == nil {
		select {
		case entry, open := <-batch.entries:
			switch {
			case !open:
				err = fmt.Errorf("read the batch: %w", batch.err)
			case entry.End:
				return messages, nil
			default:
				messages = append(messages, q.message(batch.prefix+strconv.FormatInt(entry.at, 10), entry.Item))
			}
		case <-ctx.Done():
			if err = q.silence(); m.stopping.Err() != nil {
				err = errors.New("this proxy is stopping")
			}
		}
	}
	// If this fails too, the records come again after the ack timeout.
	undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = q.send(undo, stored.Request{Verb: stored.CancelPull, ID: id})
	return nil, err
}

func (q *queue) message(id string, item stored.Item) groups.Message {
	if item.DeadReason != nil {
		item.Headers = append(item.Headers, item.ErrorHeaders(q.group, *item.DeadReason)...)
	}
	return groups.Message{ID: id, Attempt: item.Attempt, Record: item.Record}
}

// Settle returns once a verdict on deliveries is safe in the queue's log. It gives
// the ids that are not this queue's, or whose deliveries are known to have ended.
// Only after Extend does it wait for the dispatcher to say.
func (m *Manager) Settle(ctx context.Context, group string, verdict groups.Verdict, ids []string, reason string) (expired []string, _ error) {
	q, err := m.need(group)
	if err != nil {
		return nil, err
	}
	log, err := m.deps.Cluster.Describe(ctx, q.Log)
	if err != nil {
		return nil, err
	}
	request, known := stored.Request{Verb: stored.Acknowledge}, []string(nil)
	for _, id := range ids {
		digits, ours := strings.CutPrefix(id, idPrefix(log))
		if offset, err := strconv.ParseUint(digits, 10, 62); ours && err == nil {
			known = append(known, id)
			request.Acks = append(request.Acks, stored.Ack{Lane: stored.OverHTTP, Below: int64(offset) + 1, Type: verdict, Reason: stored.Reason(reason)})
		} else {
			expired = append(expired, id)
		}
	}
	if known == nil {
		return expired, nil
	}
	var state stored.State
	if verdict == groups.Extend {
		state, err = q.ask(ctx, request, applied)
	} else {
		state, _ = q.state(ctx) // the verdict matters more than the news
		_, err = q.send(ctx, request)
	}
	for i, passed := range request.Acks {
		if state.Topics[q.Log] == log.HexID() && !state.HTTP.Holds(passed.Below-1) {
			expired = append(expired, known[i])
		}
	}
	return expired, err
}
