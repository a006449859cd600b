// Package sequence keeps a refusal from turning into silent loss. A broker
// accepts any first sequence number from a producer, and some clients take the
// acknowledgement of batch n+1 to cover batch n. So once n has been refused,
// n+1 must be too, until n is back.
//
// The package does no I/O and reads no clock. A Gaps belongs to one goroutine.
package sequence

import (
	"errors"
	"math"
	"time"

	"penstock/policy/lease/internal/stored"
)

const (
	maxGaps = 1 << 16
	// patience is how long a gap stands against a client that keeps retrying
	// a later batch. Clients retry their oldest batch first, so such a client
	// has settled the missing one some other way, as through another leader.
	patience = 10 * time.Second
)

// ErrFull is why a connection is closed when Refused has no room.
var ErrFull = errors.New("too many partitions have refused batches outstanding")

// Batch places one batch in its producer's stream.
type Batch struct {
	stored.Resource
	ProducerID int64
	Epoch      int16
	Sequence   int32
}

// Follows reports whether sequence a is later than b. Sequences wrap at 2^31.
func Follows(a, b int32) bool {
	distance := (a - b) & math.MaxInt32
	return distance != 0 && distance < 1<<30
}

// Order is how a batch relates to the earlier refusals on its connection.
type Order int

const (
	// Unrelated batches have no refusal before them in their epoch.
	Unrelated Order = iota
	// Oldest is the batch that the client has to send first.
	Oldest
	// Ahead batches would jump over a refused one.
	Ahead
)

type gap struct {
	producerID      int64
	epoch           int16
	lowest, highest int32
	opened          time.Time
}

// Gaps remembers the refused batches of one connection. The zero value is empty.
type Gaps struct {
	open map[stored.Resource]gap
}

// Has reports whether a refusal is outstanding on r. It does not allocate.
func (g *Gaps) Has(r stored.Resource) bool {
	_, found := g.open[r]
	return found
}

func (g *Gaps) find(b Batch) (gap, bool) {
	open, found := g.open[b.Resource]
	return open, found && open.producerID == b.ProducerID && open.epoch == b.Epoch
}

// Check returns b's order.
func (g *Gaps) Check(b Batch, now time.Time) Order {
	open, found := g.find(b)
	if !found {
		return Unrelated
	}
	retried := !Follows(b.Sequence, open.highest)
	if !Follows(b.Sequence, open.lowest) || retried && now.Sub(open.opened) >= patience {
		return Oldest
	}
	return Ahead
}

// Refused notes that b was not forwarded. It returns false if there is no room,
// and the connection must then be closed.
func (g *Gaps) Refused(b Batch, now time.Time) bool {
	if b.ProducerID == stored.NoID {
		return true
	}
	open, found := g.find(b)
	switch {
	case len(g.open) >= maxGaps && !g.Has(b.Resource):
		return false
	case !found:
		open = gap{producerID: b.ProducerID, epoch: b.Epoch, lowest: b.Sequence, highest: b.Sequence, opened: now}
	case !Follows(b.Sequence, open.lowest):
		open.lowest, open.opened = b.Sequence, now
	case Follows(b.Sequence, open.highest):
		open.highest = b.Sequence
	}
	if g.open == nil {
		g.open = make(map[stored.Resource]gap)
	}
	g.open[b.Resource] = open
	return true
}

// Forget drops the gap on r, because the broker now keeps the order there.
func (g *Gaps) Forget(r stored.Resource) { delete(g.open, r) }

// Empty reports whether no refusal is outstanding.
func (g *Gaps) Empty() bool { return len(g.open) == 0 }
