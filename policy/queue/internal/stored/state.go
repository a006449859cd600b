// Package stored defines what a queue keeps in Kafka: its dispatcher's state, the
// requests in its log, and the headers on its records. It does no I/O.
// Its functions are safe for any goroutine.
package stored

import (
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// Format is the version of requests, envelopes and key cursors.
	Format = 1
	// StateFormat is the version of State. In format 1 it was committed in one transaction with the records.
	StateFormat = 2
	// StateKey is the key of the state's record among the cursors, whose keys are longer.
	StateKey = "state"
)

// The partitions of a queue's log.
const (
	// Requests is written by every proxy.
	Requests int32 = iota
	// HTTP has the records that were given to consumers over HTTP.
	HTTP
	// The rest hold records that wait, each in the order in which they fall due.
	Moved
	Suspects
	Redriven
	// FirstRetry is for a first failure. Each later one has the next partition,
	// and so one delay, up to the last.
	FirstRetry
	LogPartitions = FirstRetry + 8
)

// State is all that a dispatcher needs, beside the topics, to go on. It is stored
// after the records that it accounts for. Those beyond its ends are the tail.
type State struct {
	Format int `json:"format"`
	// Serial is higher in a later state.
	Serial int64 `json:"serial,omitempty"`
	// Topics has the id, in hex, of each topic that the offsets here are in.
	Topics map[string]string `json:"topics"`
	// Read is how far each partition of the source has been read. Unsent is lower
	// where records below that wait for their keys, and Deferred counts those.
	Read     []int64 `json:"read"`
	Unsent   []int64 `json:"unsent"`
	Deferred int64   `json:"deferred,omitempty"`
	// Sent has the offsets beyond Read that a run which crashed had sent, by partition.
	Sent map[int32][]Span `json:"sent,omitempty"`
	// Held has the records in flight, in case their copies are deleted. Reread has those whose copies were.
	Held   []SourceSpans `json:"held,omitempty"`
	Reread []SourceSpans `json:"reread,omitempty"`
	// Lost counts the source offsets that retention took first, by partition.
	Lost map[int32]int64 `json:"lost,omitempty"`
	// Seen has the offsets that others had committed for the group in the source at the last look, or -1. SourceRead
	// is true while members from before the group became a queue still read there.
	Seen       []int64 `json:"seen,omitempty"`
	SourceRead bool    `json:"source_read,omitempty"`

	// Requests is how far the requests have been applied. Synced is how far the
	// group's members have been looked at since.
	Requests int64 `json:"requests"`
	Synced   int64 `json:"synced"`

	Lanes   map[int32]Lane `json:"lanes,omitempty"`
	HTTP    Lane           `json:"handed"`
	Pulls   []Pull         `json:"pulls,omitempty"`
	Waiting map[int32]FIFO `json:"waiting,omitempty"`
	Dead    Dead           `json:"dead"`

	InFlight int `json:"in_flight,omitempty"`
	// Oldest is the earliest timestamp, in Unix milliseconds, of what is unfinished.
	Oldest int64 `json:"oldest,omitempty"`
}

// SourceSpans is some records of the source that are at the same attempt.
type SourceSpans struct {
	Partition int32  `json:"partition"`
	Attempt   int    `json:"attempt"`
	Spans     []Span `json:"spans"`
	// Inexact means that the spans take in other records too, and that Attempt is only the lowest.
	Inexact bool `json:"rough,omitempty"`
}

// Lane is a partition to which deliveries are written.
type Lane struct {
	// Out has the deliveries below From that are unfinished. All from there on are,
	// since they were written after the state.
	Out  []Span `json:"out,omitempty"`
	From int64  `json:"from"`
	// Owner is the member that has them, and Left means that it has said that it leaves.
	Owner string `json:"owner,omitempty"`
	Left  bool   `json:"left,omitempty"`
	// Isolated means that the owner is to get nothing else meanwhile.
	Isolated bool `json:"alone,omitempty"`
	// Probe means that the delivery only tests whether the owner is alive.
	Probe bool `json:"probe,omitempty"`
	// Stale, if set, ends the copies that were taken back, and that the owner has yet to pass.
	Stale int64 `json:"stale,omitempty"`
	// Cleared, if set, ends deliveries that were deleted. Their owner may have jumped to
	// the lane's end, so its first commit from there on acknowledges nothing.
	Cleared int64 `json:"cleared,omitempty"`
	// Committed is the group's offset as last seen. With BeyondEnd, the lane had no such offset.
	Committed int64 `json:"committed,omitempty"`
	BeyondEnd bool  `json:"bogus,omitempty"`
}

// Floor is where a new owner begins. All below it is finished or has a newer copy.
func (l Lane) Floor() int64 {
	if len(l.Out) > 0 {
		return l.Out[0][0]
	}
	return l.From
}

// Resume is Floor, or the group's commit if that is further and no mistake.
func (l Lane) Resume(committed int64) int64 {
	if l.BeyondEnd && committed == l.Committed {
		return l.Floor()
	}
	return max(l.Floor(), committed)
}

// Holds reports whether the delivery at an offset is unfinished.
func (l Lane) Holds(offset int64) bool { return offset >= l.From || Covers(l.Out, offset) }

// FIFO is a partition that is taken from in order.
type FIFO struct {
	Next  int64 `json:"next"`
	Count int64 `json:"count,omitempty"`
	// End is the offset after the last record that Count takes in.
	End int64 `json:"end,omitempty"`
	// Gone has those that were taken out above Next.
	Gone []Span `json:"gone,omitempty"`
	// Sources says where in the source the items of a FIFO in the log came from.
	Sources []SourceRange `json:"sources,omitempty"`
}

// Pull is a batch that is being filled for a consumer over HTTP.
type Pull struct {
	ID    string `json:"id"`
	Count int    `json:"count"`
	Dead  bool   `json:"dead,omitempty"`
	// Until is in Unix milliseconds.
	Until int64 `json:"until"`
	Given int   `json:"given,omitempty"`
	Bytes int   `json:"bytes,omitempty"`
}

// Dead is the dead-letter topic, less the letters that have been taken out.
type Dead struct {
	FIFO
	// Removals has the redrives and purges that are under way, and the last that ended.
	Removals []Removal `json:"sweeps,omitempty"`
}

// Removal is one redrive or purge.
type Removal struct {
	ID      string `json:"id"`
	Redrive bool   `json:"redrive,omitempty"`
	// Chosen has the letters that it has yet to take, in order, if it was given
	// some. Otherwise it takes all that lie before Below.
	Chosen []int64 `json:"chosen,omitempty"`
	Below  int64   `json:"below"`
	Count  int64   `json:"count"`
	Done   bool    `json:"done,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// Retrying counts the records that wait to be delivered again.
func (s State) Retrying() (count int64) {
	for _, fifo := range s.Waiting {
		count += fifo.Count
	}
	return count
}

// Encode writes any of the stored types.
func Encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // the stored types hold nothing that JSON cannot express
	}
	return text
}

// Decode reads a State, a Request, an Envelope or Cursors.
func Decode[T any](text []byte) (value T, _ error) {
	var version struct {
		Format int `json:"format"`
	}
	err := errors.Join(json.Unmarshal(text, &version), json.Unmarshal(text, &value))
	newest := Format
	if _, isState := any(&value).(*State); isState {
		newest = StateFormat
	}
	switch {
	case version.Format > newest:
		return value, fmt.Errorf("the queue has data of format %d and this penstock reads up to %d; upgrade this proxy", version.Format, newest)
	case err != nil || version.Format < 1:
		return value, fmt.Errorf("the queue's stored %T is damaged", value)
	}
	return value, nil
}

// Cursors is where one key's waiting records lie in the source. Its record's key
// is a digest of the key.
type Cursors struct {
	Format     int      `json:"format"`
	Partitions []Cursor `json:"partitions"`
}

// Cursor says that the key's records from Next up to State.Read are unsent. If it
// was stored and its state was not, End lies beyond that.
type Cursor struct {
	Partition int32 `json:"partition"`
	FIFO
	// Since is no later than the timestamp of the first.
	Since int64 `json:"since"`
}
