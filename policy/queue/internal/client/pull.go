package client

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"penstock/internal/groups"
	"penstock/policy/queue/internal/batches"
	"penstock/policy/queue/internal/stored"
)

// pullGrace is how long after its timeout a batch may still arrive.
const pullGrace = 10 * time.Second

// ErrStopping is the cause to cancel a Pull with when the proxy drains.
var ErrStopping = errors.New("this proxy is stopping")

// Pull gives a consumer over HTTP a batch.
func (c *Client) Pull(ctx context.Context, pull groups.Pull) (messages []groups.Message, _ error) {
	ctx, cancel := context.WithTimeout(ctx, pull.Timeout+pullGrace)
	defer cancel()
	id := rand.Text()[:16]
	batch, done, err := c.Batches.Await(ctx, id)
	if err != nil {
		return nil, err
	}
	defer done()
	var entries []batches.Entry
	if _, err = c.Send(ctx, stored.Request{Verb: stored.StartPull, ID: id, Count: pull.Count, TimeoutMillis: pull.Timeout.Milliseconds(), Dead: pull.DeadLetters}); err == nil {
		if entries, err = batch.Read(ctx); err != nil && ctx.Err() != nil {
			if err = context.Cause(ctx); !errors.Is(err, ErrStopping) {
				err = c.noAnswer()
			}
		}
	}
	if err != nil {
		// If this fails too, the records come again after the ack timeout.
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = c.Send(undo, stored.Request{Verb: stored.CancelPull, ID: id})
		return nil, err
	}
	for _, entry := range entries {
		if entry.DeadReason != nil {
			entry.ID = groups.DeadLetterPrefix + entry.ID
		}
		messages = append(messages, c.message(entry.ID, entry.Item))
	}
	return messages, nil
}

func (c *Client) message(id string, item stored.Item) groups.Message {
	if item.DeadReason != nil {
		item.Headers = append(item.Headers, item.ErrorHeaders(c.Group, *item.DeadReason)...)
	}
	return groups.Message{ID: id, Attempt: item.Attempt, Record: item.Record}
}

// Acknowledge returns once an ack, nack, reject or extend is safe in the queue's log. It gives
// the ids that are not this queue's, or whose deliveries are known to have ended.
// Only after Extend does it wait for the dispatcher to say.
func (c *Client) Acknowledge(ctx context.Context, ack groups.AckType, ids []string, reason string) (expired []string, _ error) {
	log, err := c.factory.Cluster.Describe(ctx, c.Log)
	if err != nil {
		return nil, err
	}
	request, known := stored.Request{Verb: stored.Acknowledge}, []string(nil)
	for _, id := range ids {
		rest, dead := strings.CutPrefix(id, groups.DeadLetterPrefix)
		digits, ours := strings.CutPrefix(rest, batches.IDPrefix(log))
		if offset, err := strconv.ParseUint(digits, 10, 62); ours && err == nil {
			known = append(known, id)
			request.Acks = append(request.Acks, stored.Ack{Lane: stored.OverHTTP, Below: int64(offset) + 1, Type: ack, Reason: stored.Reason(reason), NotDead: !dead})
		} else {
			expired = append(expired, id)
		}
	}
	if known == nil {
		return expired, nil
	}
	var state stored.State
	if ack == groups.Extend {
		state, err = c.ask(ctx, request, applied)
	} else {
		state, _ = c.State(ctx) // the acknowledgement matters more than the list of expired ids
		_, err = c.Send(ctx, request)
	}
	for i, passed := range request.Acks {
		if state.Topics[c.Log] == log.HexID() && !state.HTTP.Holds(passed.Below-1) {
			expired = append(expired, known[i])
		}
	}
	return expired, err
}
