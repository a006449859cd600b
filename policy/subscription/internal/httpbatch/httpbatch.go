// Package httpbatch is what the control log keeps of the records that a consumer over
// HTTP holds in an ordered group: where they are, and which are acknowledged. It
// does no I/O. The format is part of a stored group's, and has its version.
// A Batch belongs to one goroutine at a time.
package httpbatch

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/groups"
	"penstock/internal/kafka"
)

// Batch is one delivery of some records.
type Batch struct {
	ID string `json:"id"`
	// Attempt counts the times that it was given out.
	Attempt int    `json:"attempt"`
	Parts   []Part `json:"parts,omitempty"`
}

// Part is a batch's records from one partition, in order.
type Part struct {
	Topic     string  `json:"topic"`
	TopicID   string  `json:"topic_id"`
	Partition int32   `json:"partition"`
	Offsets   []int64 `json:"offsets"`
	// Open has those of them that are not acknowledged.
	Open []int64 `json:"open,omitempty"`
}

// New makes a batch of records, of which each partition's are in order. hidden has each partition's last offset
// that a filter has left out. That counts as acknowledged, so that the group moves past it.
func New(records []*kgo.Record, hidden groups.Offsets, topics map[string]kafka.Topic) Batch {
	b := Batch{ID: strings.ToLower(rand.Text()[:12]), Attempt: 1}
	partFor := func(r *kgo.Record) *Part {
		at := b.partOf(r)
		if at < 0 {
			at, b.Parts = len(b.Parts), append(b.Parts, Part{Topic: r.Topic, TopicID: topics[r.Topic].HexID(), Partition: r.Partition})
		}
		return &b.Parts[at]
	}
	for _, r := range records {
		part := partFor(r)
		part.Offsets, part.Open = append(part.Offsets, r.Offset), append(part.Open, r.Offset)
	}
	for topic, partitions := range hidden {
		for partition, offset := range partitions {
			if part := partFor(&kgo.Record{Topic: topic, Partition: partition}); len(part.Offsets) == 0 || offset > slices.Max(part.Offsets) {
				part.Offsets = append(part.Offsets, offset)
			}
		}
	}
	return b
}

func (b Batch) partOf(r *kgo.Record) int {
	return slices.IndexFunc(b.Parts, func(p Part) bool { return p.Topic == r.Topic && p.Partition == r.Partition })
}

// Decode takes text that it cannot read for no batch, whose records then come again.
func Decode(text string) (b Batch) {
	if json.Unmarshal([]byte(text), &b) != nil || slices.ContainsFunc(b.Parts, func(p Part) bool { return len(p.Offsets) == 0 }) {
		return Batch{}
	}
	return b
}

// Encode is the inverse of Decode.
func (b Batch) Encode() string {
	text, _ := json.Marshal(b) // it holds only text and numbers
	return string(text)
}

// Open reports whether any record awaits its acknowledgement.
func (b Batch) Open() bool {
	return slices.ContainsFunc(b.Parts, func(p Part) bool { return len(p.Open) > 0 })
}

// Messages gives records of the batch their ids.
func (b Batch) Messages(records []*kgo.Record) []groups.Message {
	messages := make([]groups.Message, len(records))
	for i, r := range records {
		messages[i] = groups.Message{ID: b.id(b.partOf(r), r.Offset), Attempt: b.Attempt, Record: r}
	}
	return messages
}

func (b Batch) id(part int, offset int64) string {
	return b.ID + "-" + strconv.Itoa(part) + "-" + strconv.FormatInt(offset, 10)
}

// Repeat counts another attempt, and gives those of the records that are still
// open. An open record that is not among them no longer exists, or is hidden now, and is closed.
func (b *Batch) Repeat(records []*kgo.Record) []*kgo.Record {
	b.Attempt++
	records = slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return !slices.Contains(b.Parts[b.partOf(r)].Open, r.Offset) })
	for i := range b.Parts {
		b.Parts[i].Open = nil
	}
	for _, r := range records {
		part := &b.Parts[b.partOf(r)]
		part.Open = append(part.Open, r.Offset)
	}
	return records
}

// ForgetTopics keeps the parts from some topics from ever being committed. A topic may
// only seem gone, to a broker that lags, and its records must then come again.
func (b Batch) ForgetTopics(topics []string) {
	for i := range b.Parts {
		if slices.Contains(topics, b.Parts[i].Topic) {
			b.Parts[i].TopicID = ""
		}
	}
}

// Match takes out the ids that are this batch's, and acknowledges them if asked.
func (b Batch) Match(ids []string, acknowledge bool) (others []string) {
	others = slices.Clone(ids)
	for i := range b.Parts {
		part := &b.Parts[i]
		for _, offset := range part.Offsets {
			id := b.id(i, offset)
			if acknowledge && slices.Contains(ids, id) {
				part.Open = slices.DeleteFunc(part.Open, func(open int64) bool { return open == offset })
			}
			others = slices.DeleteFunc(others, func(other string) bool { return other == id })
		}
	}
	return others
}

// In reports whether the part is from that topic, and not from an earlier one of its name.
func (p Part) In(topic kafka.Topic) bool { return p.TopicID == topic.HexID() }

// Progress is the offset to commit: that of the first record that is not acknowledged.
func (p Part) Progress() int64 {
	if len(p.Open) > 0 {
		return p.Open[0]
	}
	return p.Offsets[len(p.Offsets)-1] + 1
}
