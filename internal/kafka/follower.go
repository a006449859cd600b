package kafka

import (
	"container/list"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// olderEpochDelay is ample for a broker that has thawed to catch up with the metadata.
	olderEpochDelay = 5 * time.Second
	// idleRefetchDelay keeps a fetch that made no progress, and met no error, from spinning.
	idleRefetchDelay = 80 * time.Millisecond
	// troubleGrace is how long an error that may pass is kept from subscribers.
	troubleGrace = time.Second
	// MinSilence is the shortest time out of reach that a Piece reports.
	MinSilence = time.Minute
)

// follower reads partitions for all the subscriptions of the process. For each
// broker, one fetch session waits at the ends of the partitions, and a second
// connection serves the cursors that are behind. mu guards all that it owns.
type follower struct {
	client *Client

	mu      sync.Mutex
	topics  map[topicKey]*followedTopic
	leaders map[int32]*leader
	// chunks has all that cursors hold, oldest first.
	chunks list.List
	budget budget
}

type topicKey struct {
	name string
	id   [16]byte
}

type partitionKey struct {
	topicKey
	number int32
}

type followedTopic struct {
	topicKey
	partitions map[int32]*partition
}

// partition is one that some cursor reads.
type partition struct {
	topic   *followedTopic
	number  int32
	leader  *leader // nil while there is none
	epoch   int32
	cursors []*Cursor
	// live is true while the leader's session fetches the partition, at liveAt.
	live   bool
	liveAt int64
	// heard is the time of the last good reply, but for those of the session.
	heard time.Time
	// failing is since when no fetch has worked.
	failing, retryAt time.Time
	failures         int
	trouble          error
}

func (f *follower) add(c *Cursor, topic Topic, number int32) {
	f.client.startWatching()
	key := topicKey{topic.Name, topic.ID}
	if f.topics[key] == nil {
		f.topics[key] = &followedTopic{key, map[int32]*partition{}}
	}
	p := f.topics[key].partitions[number]
	if p == nil {
		p = &partition{topic: f.topics[key], number: number, heard: time.Now(), epoch: -1}
		p.topic.partitions[number] = p
	}
	c.partition, p.cursors = p, append(p.cursors, c)
	f.setLeader(p, topic)
	f.review(p)
}

func (f *follower) remove(c *Cursor) {
	p := c.partition
	f.rewind(c)
	for i, other := range p.cursors {
		if last := len(p.cursors) - 1; other == c {
			p.cursors[i], p.cursors[last], p.cursors = p.cursors[last], nil, p.cursors[:last]
			break
		}
	}
	if len(p.cursors) > 0 {
		f.review(p)
		return
	}
	f.move(p, -1)
	if delete(p.topic.partitions, p.number); len(p.topic.partitions) == 0 {
		delete(f.topics, p.topic.topicKey)
	}
}

func (f *follower) topicNames() (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key := range f.topics {
		names = append(names, key.name)
	}
	return names
}

// relocate takes the cluster's latest metadata.
func (f *follower) relocate(found map[string]result[Topic]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, topic := range f.topics {
		if now := found[key.name]; now.err == nil && now.value.ID == key.id {
			for _, p := range topic.partitions {
				f.setLeader(p, now.value)
			}
		}
	}
}

// setLeader gives a partition its leader. A broker that has just thawed describes the
// past. But epochs do begin again in a restored cluster, so an older one wins
// once the newer one has failed for a while.
func (f *follower) setLeader(p *partition, topic Topic) {
	if int(p.number) >= len(topic.Leaders) {
		return
	}
	id, epoch := topic.Leaders[p.number], topic.epochs[p.number]
	switch {
	case epoch < p.epoch && (p.failing.IsZero() || time.Since(p.failing) < olderEpochDelay):
	case id < 0:
		f.move(p, id)
		p.epoch = epoch
		f.fail(p, kerr.LeaderNotAvailable)
	case epoch != p.epoch || p.leader == nil || p.leader.id != id:
		f.move(p, id)
		p.epoch, p.retryAt = epoch, time.Time{}
		f.review(p)
	}
}

func (f *follower) move(p *partition, id int32) {
	if l := p.leader; l != nil {
		l.leaveSession(p)
		delete(l.behind, p)
	}
	if p.leader = nil; id >= 0 {
		p.leader = f.leader(id)
	}
}

// review has a partition fetched in the ways that its cursors now need.
func (f *follower) review(p *partition) {
	l := p.leader
	if l == nil {
		return
	}
	atEnd, behind := false, false
	for _, c := range p.cursors {
		if c.wants() {
			atEnd, behind = atEnd || c.atEnd() || p.covers(c), behind || !p.covers(c)
		}
	}
	switch {
	case !atEnd || !p.failing.IsZero():
		l.leaveSession(p)
	case !p.live:
		l.changed[p] = true
		l.sessionWake.Send()
	}
	if behind {
		l.behind[p] = true
		l.catchUpWake.Send()
	} else {
		delete(l.behind, p)
	}
}

// covers reports whether the session will bring a cursor's next records.
func (p *partition) covers(c *Cursor) bool { return p.live && c.fetched >= p.liveAt }

// fail notes a fetch that did not work. It is tried again after a pause.
func (f *follower) fail(p *partition, err error) {
	now := time.Now()
	if p.failing.IsZero() {
		p.failing = now
	}
	if p.failures++; now.Sub(p.failing) < failoverTime {
		f.client.watches.refresh.Send()
	}
	p.retryAt = now.Add(Backoff().Delay(p.failures))
	if p.trouble == nil && (!isTransient(err) || now.Sub(p.failing) >= troubleGrace) || p.trouble != nil && p.trouble.Error() != err.Error() {
		p.setTrouble(err)
	}
	if p.leader != nil {
		p.leader.leaveSession(p)
	}
	f.review(p)
}

// succeed notes a good reply.
func (p *partition) succeed(now time.Time) {
	if silence := now.Sub(p.heard); !p.live && silence >= MinSilence {
		for _, c := range p.cursors {
			c.silence = max(c.silence, silence)
			c.notify()
		}
	}
	if p.heard, p.failing, p.failures = now, (time.Time{}), 0; p.trouble != nil {
		p.setTrouble(nil)
	}
}

func (p *partition) setTrouble(err error) {
	p.trouble = err
	for _, c := range p.cursors {
		c.notify()
	}
}
