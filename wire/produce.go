package wire

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ProduceScanner steps through the partitions of a Produce request. It needs
// the body only as far as the batch header of the last partition, so a large
// request for one partition can be judged from its first bytes.
type ProduceScanner struct {
	TransactionalID []byte // nil if there is none
	Acks            int16

	// Next sets these.
	Topic     []byte   // up to v12
	TopicID   [16]byte // from v13
	Partition int32
	Records   []byte // the last partition's may be cut short, after its batch header

	list topicList
}

// ScanProduce starts on a request's body, or on as much of it as has arrived.
func ScanProduce(body []byte, version int16) ProduceScanner {
	s := ProduceScanner{list: topicList{
		r:        kbin.Reader{Src: body},
		flexible: Flexible(kmsg.Produce, version),
		byID:     version >= FirstTopicIDVersion,
	}}
	if version >= 3 {
		s.TransactionalID = s.list.text()
	}
	s.Acks = s.list.r.Int16()
	s.list.r.Int32() // timeout
	s.list.topics = s.list.count()
	return s
}

// Next moves to the next partition. When it reports false, check Err.
func (s *ProduceScanner) Next() bool {
	l := &s.list
	if !l.next(&s.Topic, &s.TopicID, &s.Partition) {
		return false
	}
	size := l.length()
	if l.atLast() {
		s.Records = l.r.Span(min(size, max(len(l.r.Src), batchHeaderBytes)))
	} else {
		s.Records = l.r.Span(size)
		l.skipTags()
	}
	return l.ok()
}

// Err returns nil if all that was scanned so far was there and well formed.
func (s *ProduceScanner) Err() error { return s.list.failure() }

// ProduceSucceeded reports whether the body of a Produce reply is well formed and
// has no error for any partition. It does not allocate.
func ProduceSucceeded(body []byte, version int16) bool {
	l := topicList{r: kbin.Reader{Src: body}, flexible: Flexible(kmsg.Produce, version), byID: version >= FirstTopicIDVersion}
	l.topics = l.count()
	var (
		name      []byte
		id        [16]byte
		partition int32
	)
	for l.next(&name, &id, &partition) {
		if l.r.Int16() != 0 {
			return false
		}
		l.r.Int64() // base offset
		if version >= 2 {
			l.r.Int64() // log append time
		}
		if version >= 5 {
			l.r.Int64() // log start offset
		}
		if version >= 8 {
			if recordErrors := l.length(); recordErrors > 0 {
				return false
			}
			l.text() // error message
		}
		l.skipTags()
	}
	return l.ok()
}
