package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"penstock/wire"
)

// A loop keeps room for this many partitions. More is let go at its next sweep.
const keptPartitions = 1024

// Produce is a Produce request as far as it has arrived. It is scanned once for
// the proxy and all interceptors, and is valid only during the handler's call.
// A handler may edit Records and fill in an empty Topic, and must change nothing else.
type Produce struct {
	TransactionalID []byte // nil if there is none
	Partitions      []ProducePartition
	// Err is nil if Partitions has every partition of the request, which need not be complete for that.
	Err error
}

// ProducePartition is one partition of a Produce request.
type ProducePartition struct {
	// Topic may be kept. From v13 on, a request has only TopicID, and Topic is
	// empty unless Config.TopicName knows that id. Under cmd.Main, a program's own interceptors always have it.
	Topic     string
	TopicID   [16]byte
	Partition int32
	// Records may be edited in place. In an incomplete request, those of the
	// last partition are cut short, somewhere after their batch header.
	Records []byte
}

// Produce lists the partitions of a Produce request. It shows what Replace has
// put in, and what earlier handlers have edited in Body.
func (r *Request) Produce() *Produce {
	s := &r.conn.shared.produce
	if !s.listed {
		s.list(r.Version(), &r.conn.shared.topics)
	}
	return &s.Produce
}

// ForwardIfScanned is the verdict of a handler that has nothing against any of
// Produce's partitions. It waits for those still to come, and closes the
// connection if the request is malformed.
func (r *Request) ForwardIfScanned() Verdict {
	switch err := r.Produce().Err; {
	case err == nil:
		return Forward
	case errors.Is(err, wire.ErrShort) && !r.Complete():
		return NeedWhole
	default:
		return r.Close(fmt.Errorf("malformed Produce request: %w", err))
	}
}

// produceScan is the Produce request that a loop is offering to its interceptors.
type produceScan struct {
	Produce
	scanner wire.ProduceScanner
	begun   bool
	listed  bool
	// topics are those of Partitions. A nil one has a name that is unknown or invalid.
	topics []*knownTopic
}

// begin reads what precedes the topics. They are listed only if someone asks.
func (s *produceScan) begin(body []byte, version int16) {
	s.scanner, s.begun, s.listed = wire.ScanProduce(body, version), true, false
	s.TransactionalID = s.scanner.TransactionalID
}

func (s *produceScan) list(version int16, known *topicCache) {
	s.clearLists()
	var (
		topic ProducePartition
		name  []byte
	)
	for scan := &s.scanner; scan.Next(); {
		if len(s.Partitions) == 0 || scan.TopicID != topic.TopicID || !bytes.Equal(scan.Topic, name) {
			var entry *knownTopic
			name, topic.TopicID = scan.Topic, scan.TopicID
			if version >= wire.FirstTopicIDVersion {
				topic.Topic, entry = known.byID(topic.TopicID)
			} else {
				topic.Topic, entry = known.byName(name)
			}
			s.topics = append(s.topics, entry)
		}
		if len(s.Partitions) == cap(s.Partitions) {
			s.Partitions = slices.Grow(s.Partitions, 1+countRest(*scan)) // once, however many there are
		}
		topic.Partition, topic.Records = scan.Partition, scan.Records
		s.Partitions = append(s.Partitions, topic)
	}
	s.Err, s.listed = s.scanner.Err(), true
}

func countRest(scan wire.ProduceScanner) (partitions int) {
	for scan.Next() {
		partitions++
	}
	return partitions
}

// end lets go of the frame, which may be large.
func (s *produceScan) end() {
	if s.begun {
		s.clearLists()
		s.scanner, s.TransactionalID, s.begun, s.listed = wire.ProduceScanner{}, nil, false, false
	}
}

func (s *produceScan) clearLists() {
	clear(s.Partitions)
	clear(s.topics)
	s.Partitions, s.topics = s.Partitions[:0], s.topics[:0]
}

func (s *produceScan) shrink() {
	if cap(s.Partitions) > keptPartitions {
		s.Partitions, s.topics = nil, nil
	}
}
