package wire

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

// FirstTopicIDVersion is the version from which Produce and Fetch name a topic by its id.
const FirstTopicIDVersion = 13

// maxEntries bounds the topics and partitions of one request. An entry of three
// bytes decodes to dozens, so the frame limit alone does not bound memory.
const maxEntries = 1 << 18

var errTagSize = errors.New("a tagged field has the wrong size for its type")

// topicList walks the list of topics, each with a list of partitions, that
// Produce and Fetch share. The scanners read the rest of each partition.
type topicList struct {
	r                  kbin.Reader
	flexible, byID     bool
	inTopic            bool
	topics, partitions int // still to read
	entries            int
	err                error
}

func (l *topicList) next(name *[]byte, id *[16]byte, partition *int32) bool {
	for l.partitions == 0 {
		if l.topics == 0 || !l.ok() {
			return false
		}
		if l.inTopic {
			l.skipTags()
		}
		l.inTopic = true
		l.topics--
		if l.byID {
			copy(id[:], l.r.Span(len(id)))
		} else {
			*name = l.text()
		}
		l.partitions = l.count()
	}
	l.partitions--
	*partition = l.r.Int32()
	return l.ok()
}

func (l *topicList) atLast() bool { return l.topics == 0 && l.partitions == 0 }

func (l *topicList) ok() bool { return l.err == nil && l.r.Ok() }

func (l *topicList) failure() error {
	if l.err == nil && !l.r.Ok() {
		return ErrShort
	}
	return l.err
}

// length reads the length of a list or a byte field. Null counts as empty.
func (l *topicList) length() int {
	if l.flexible {
		return max(int(l.r.Uvarint())-1, 0)
	}
	return max(int(l.r.Int32()), 0)
}

func (l *topicList) count() int {
	n := l.length()
	if l.entries += n; l.entries > maxEntries {
		l.err = fmt.Errorf("a request names more than %d topics and partitions", maxEntries)
		return 0
	}
	return n
}

func (l *topicList) text() []byte {
	var n int
	if l.flexible {
		n = int(l.r.Uvarint()) - 1
	} else {
		n = int(l.r.Int16())
	}
	if n < 0 {
		return nil
	}
	return l.r.Span(n)
}

// skipTags is given the sizes of the tags that Kafka defines here, from tag 0 on.
// A broker reads those by their type, whatever size they state, so after a false
// size it would find other topics than the scanner does.
func (l *topicList) skipTags(defined ...uint32) {
	if !l.flexible {
		return
	}
	for n := l.r.Uvarint(); n > 0 && l.r.Ok(); n-- {
		tag, size := l.r.Uvarint(), l.r.Uvarint()
		if l.r.Ok() && tag < uint32(len(defined)) && size != defined[tag] {
			l.err = errTagSize
			return
		}
		l.r.Span(int(size))
	}
}
