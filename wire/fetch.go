package wire

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FetchScanner steps through the partitions that a Fetch request lists. In a
// fetch session those are only the ones that changed.
type FetchScanner struct {
	IsolationLevel int8
	SessionID      int32
	SessionEpoch   int32 // -1 outside a session

	// Next sets these.
	Topic     []byte   // up to v12
	TopicID   [16]byte // from v13
	Partition int32
	Offset    int64

	version int16
	list    topicList
}

// ScanFetch starts on a request's body.
func ScanFetch(body []byte, version int16) FetchScanner {
	s := FetchScanner{SessionEpoch: -1, version: version, list: topicList{
		r:        kbin.Reader{Src: body},
		flexible: Flexible(kmsg.Fetch, version),
		byID:     version >= FirstTopicIDVersion,
	}}
	r := &s.list.r
	if version <= 14 {
		r.Int32() // replica id
	}
	r.Span(8) // max wait, min bytes
	if version >= 3 {
		r.Int32() // max bytes
	}
	if version >= 4 {
		s.IsolationLevel = r.Int8()
	}
	if version >= 7 {
		s.SessionID, s.SessionEpoch = r.Int32(), r.Int32()
	}
	s.list.topics = s.list.count()
	return s
}

// Next moves to the next partition. When it reports false, check Err.
func (s *FetchScanner) Next() bool {
	if !s.list.next(&s.Topic, &s.TopicID, &s.Partition) {
		return false
	}
	r := &s.list.r
	if s.version >= 9 {
		r.Int32() // current leader epoch
	}
	s.Offset = r.Int64()
	if s.version >= 12 {
		r.Int32() // last fetched epoch
	}
	if s.version >= 5 {
		r.Int64() // log start offset
	}
	r.Int32() // max bytes
	const directoryIDBytes, highWatermarkBytes = 16, 8
	s.list.skipTags(directoryIDBytes, highWatermarkBytes)
	return s.list.ok()
}

// Err returns nil if all that was scanned so far was there and well formed.
func (s *FetchScanner) Err() error { return s.list.failure() }
