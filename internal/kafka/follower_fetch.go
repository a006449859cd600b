package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/wake"
)

const (
	// sessionWait is also how long a partition may take to join the session.
	// Meanwhile it is fetched beside the cursors that are behind, whom it delays by joinWait.
	sessionWait, joinWait = time.Second, 20 * time.Millisecond
	// roomWait is how long fetching ahead pauses while the budget is spent.
	roomWait = 20 * time.Millisecond

	maxPartitionBytes, minPartitionBytes = 1 << 20, 16 << 10
)

// leader is the fetching from one broker.
type leader struct {
	id                       int32
	sessionWake, catchUpWake wake.Signal
	// session has the partitions that the broker has in the fetch session (KIP-227),
	// and changed those that the next request must add, move or forget.
	session map[partitionKey]*partition
	changed map[*partition]bool
	// heard is the time of the session's last reply.
	heard  time.Time
	behind map[*partition]bool
}

func (p *partition) key() partitionKey { return partitionKey{p.topic.topicKey, p.number} }

func (f *follower) leader(id int32) *leader {
	if f.leaders[id] == nil {
		l := &leader{
			id: id, sessionWake: wake.New(), catchUpWake: wake.New(),
			session: map[partitionKey]*partition{}, changed: map[*partition]bool{}, behind: map[*partition]bool{},
		}
		f.leaders[id] = l
		f.client.running.Go(func() { f.runSession(l) })
		f.client.running.Go(func() { f.runCatchUp(l) })
	}
	return f.leaders[id]
}

func (l *leader) leaveSession(p *partition) {
	if p.live {
		if p.live, l.changed[p] = false, true; l.heard.After(p.heard) {
			p.heard = l.heard
		}
	}
}

// fetchRequest gathers partitions by topic.
type fetchRequest struct {
	*kmsg.FetchRequest
	indexes map[topicKey]int
}

func (f *follower) newRequest(wait time.Duration) fetchRequest {
	r := fetchRequest{kmsg.NewPtrFetchRequest(), map[topicKey]int{}}
	r.MaxWaitMillis, r.MinBytes, r.MaxBytes, r.IsolationLevel = int32(wait.Milliseconds()), 1, int32(f.budget.replyBytes()), 1
	return r
}

func (r fetchRequest) add(p *partition, offset int64, maxBytes int) {
	key := p.topic.topicKey
	if _, listed := r.indexes[key]; !listed {
		r.indexes[key], r.Topics = len(r.Topics), append(r.Topics, kmsg.FetchRequestTopic{Topic: key.name, TopicID: key.id})
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	// Without the epoch, a former leader goes on answering as a follower, and lags.
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes, asked.CurrentLeaderEpoch = p.number, offset, int32(maxBytes), p.epoch
	topic := &r.Topics[r.indexes[key]]
	topic.Partitions = append(topic.Partitions, asked)
}

func (f *follower) fetch(client *kgo.Client, l *leader, request fetchRequest) (*kmsg.FetchResponse, error) {
	reply, err := request.RequestWith(f.client.life, client.Broker(int(l.id)))
	if err != nil {
		f.client.relearnBrokers(client)
		return nil, err
	}
	detachBatches(reply)
	return reply, kerr.ErrorForCode(reply.ErrorCode)
}

// detachBatches copies each partition's batches, so that one slow subscriber does not keep
// the whole reply in memory. Those that are nearly all of the reply stay where they are.
func detachBatches(reply *kmsg.FetchResponse) {
	const partitionOverhead = 64
	total := 0
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			total += partitionOverhead + len(p.RecordBatches)
		}
	}
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; len(p.RecordBatches) < total-total/8 {
				p.RecordBatches = bytes.Clone(p.RecordBatches)
			}
		}
	}
}

func (a askedTopics) eachPartition(reply *kmsg.FetchResponse, visit func(partitionKey, *kmsg.FetchResponseTopicPartition)) {
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			visit(partitionKey{a.find(t.Topic, t.TopicID), t.Partitions[i].Partition}, &t.Partitions[i])
		}
	}
}

// runSession waits at the ends of the partitions. An idle round costs the same however many they are.
func (f *follower) runSession(l *leader) {
	var id, epoch int32
	topics := askedTopics{}
	for life := f.client.life; life.Err() == nil; {
		f.mu.Lock()
		request, idle := f.sessionRequest(l, epoch == 0), len(l.session) == 0
		f.mu.Unlock()
		if idle || epoch == 0 {
			clear(topics)
		}
		if idle {
			epoch = 0
			l.sessionWake.Wait(life, time.Hour)
			continue
		}
		topics.learn(request.indexes)
		request.SessionID, request.SessionEpoch = id, epoch
		reply, err := f.fetch(f.client.links[0], l, request)
		now := time.Now()
		f.mu.Lock()
		switch {
		case err == nil && now.Sub(l.heard) < MinSilence:
			l.heard = now
			topics.eachPartition(reply, func(key partitionKey, part *kmsg.FetchResponseTopicPartition) {
				if p := l.session[key]; p != nil && p.live && p.leader == l {
					f.handleReply(p, p.liveAt, part, true, now)
				}
			})
			// A broker whose cache is full gives no session, and each request must name everything.
			if id, epoch = reply.SessionID, epoch%math.MaxInt32+1; id == 0 {
				epoch = 0
			}
		case epoch > 0 && (errors.Is(err, kerr.FetchSessionIDNotFound) || errors.Is(err, kerr.InvalidFetchSessionEpoch) || errors.Is(err, kerr.FetchSessionTopicIDError)):
			id, epoch = 0, 0
		default:
			epoch = 0
			for _, p := range l.session {
				if p.live && p.leader == l {
					f.fail(p, fmt.Errorf("broker %d: %w", l.id, cmp.Or(err, errSilent)))
				}
			}
		}
		f.mu.Unlock()
	}
}

// sessionRequest names what has changed, or with full set everything.
func (f *follower) sessionRequest(l *leader, full bool) fetchRequest {
	request := f.newRequest(sessionWait)
	if len(l.session) == 0 {
		l.heard = time.Now()
	}
	if full {
		for _, p := range l.session {
			l.changed[p] = true
		}
	}
	var joined []*partition
	for p := range l.changed {
		key := p.key()
		if p.leader == l && !p.live && p.failing.IsZero() {
			for _, c := range p.cursors {
				if c.wants() && c.atEnd() && (!p.live || c.fetched < p.liveAt) {
					p.live, p.liveAt = true, c.fetched
				}
			}
			joined = append(joined, p)
		}
		if p.leader == l && p.live {
			l.session[key] = p
			request.add(p, p.liveAt, maxPartitionBytes)
		}
	}
	// A partition that was dropped and followed again is another value under the same key.
	for p := range l.changed {
		if key := p.key(); l.session[key] == p && (p.leader != l || !p.live) {
			if delete(l.session, key); !full {
				request.ForgottenTopics = append(request.ForgottenTopics, kmsg.FetchRequestForgottenTopic{Topic: key.name, TopicID: key.id, Partitions: []int32{key.number}})
			}
		}
	}
	l.changed = map[*partition]bool{}
	for _, p := range joined {
		f.review(p)
	}
	return request
}

// runCatchUp fetches for the cursors that the session does not cover.
func (f *follower) runCatchUp(l *leader) {
	for life := f.client.life; life.Err() == nil; {
		f.budget.awaitFetchRoom(life)
		f.mu.Lock()
		request, asked, pause := f.catchUpRequest(l)
		f.mu.Unlock()
		if len(asked) == 0 {
			l.catchUpWake.Wait(life, pause)
			continue
		}
		topics := askedTopics{}
		topics.learn(request.indexes)
		reply, err := f.fetch(f.client.links[1], l, request)
		now := time.Now()
		f.mu.Lock()
		if err == nil {
			err = errNoResult
			empty := !hasBatches(reply)
			topics.eachPartition(reply, func(key partitionKey, part *kmsg.FetchResponseTopicPartition) {
				if q := asked[key]; q.current(l) {
					// Asking again at once would spin, where compaction has emptied a log's tail.
					if empty && q.offset < part.LastStableOffset {
						q.retryAt = now.Add(idleRefetchDelay)
					}
					f.handleReply(q.partition, q.offset, part, false, now)
				}
				delete(asked, key)
			})
		}
		for _, q := range asked {
			// A reply that a quota has throttled is empty.
			if q.current(l) && (reply == nil || reply.ThrottleMillis == 0) {
				f.fail(q.partition, fmt.Errorf("broker %d: %w", l.id, err))
			}
		}
		f.mu.Unlock()
	}
}

func hasBatches(reply *kmsg.FetchResponse) bool {
	return slices.ContainsFunc(reply.Topics, func(t kmsg.FetchResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.FetchResponseTopicPartition) bool { return len(p.RecordBatches) > 0 })
	})
}

// askedPartition is what a request asked of a partition.
type askedPartition struct {
	*partition
	offset     int64
	askedEpoch int32
}

func (q askedPartition) current(l *leader) bool {
	return q.partition != nil && q.leader == l && q.epoch == q.askedEpoch
}

// catchUpRequest asks for each partition at the place of the cursor that has waited
// longest. The order is random, since only the first that has records is sure to get some.
func (f *follower) catchUpRequest(l *leader) (_ fetchRequest, asked map[partitionKey]askedPartition, pause time.Duration) {
	request, asked, pause := f.newRequest(joinWait), map[partitionKey]askedPartition{}, time.Hour
	now, ahead := time.Now(), f.budget.hasFetchRoom()
	share := min(max(f.budget.replyBytes()/max(len(l.behind), 1), minPartitionBytes), maxPartitionBytes)
	for p := range l.behind {
		if wait := p.retryAt.Sub(now); wait > 0 {
			pause = min(pause, wait)
			continue
		}
		var first *Cursor
		for _, c := range p.cursors {
			if c.wants() && !p.covers(c) && (ahead || len(c.queue) == 0) && (first == nil || c.askedAt.Before(first.askedAt)) {
				first = c
			}
		}
		if first == nil {
			pause = min(pause, roomWait)
			continue
		}
		if first.askedAt = now; !first.atEnd() {
			request.MaxWaitMillis = 0
		}
		request.add(p, first.fetched, share)
		asked[p.key()] = askedPartition{p, first.fetched, p.epoch}
	}
	return request, asked, pause
}

// handleReply takes a reply for one partition, which was asked at from.
func (f *follower) handleReply(p *partition, from int64, part *kmsg.FetchResponseTopicPartition, inSession bool, now time.Time) {
	if err := kerr.ErrorForCode(part.ErrorCode); err != nil {
		for _, c := range p.cursors {
			if errors.Is(err, kerr.OffsetOutOfRange) && c.fetched == from && c.wants() {
				f.outOfRange(c)
			}
		}
		if errors.Is(err, kerr.OffsetOutOfRange) && !inSession {
			f.review(p) // the other cursors are not at fault
		} else {
			f.fail(p, err)
		}
		return
	}
	p.succeed(now)
	end := f.deliver(p, from, part)
	if inSession && end > from {
		p.liveAt, p.leader.changed[p] = end, true
	}
	f.review(p)
}
