package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"penstock/internal/kafka"
)

const (
	// progressFormat is the version of Progress. In format 1 it was written in one transaction with the output.
	progressFormat = 2
	// maxAbsentSources bounds the topics that a job remembers although they are gone.
	maxAbsentSources = 256
)

// Progress is how far a job has got.
type Progress struct {
	Format   int    `json:"format"`
	Revision string `json:"revision"`
	// Build is new whenever the job starts from the beginning. It is empty while
	// the output of an earlier build is being cleared away.
	Build string `json:"build"`
	// OutputID is a topic id, in hex.
	OutputID         string `json:"output_id"`
	OutputPartitions int    `json:"output_partitions"`
	// Sources has the present topics, and then those that are gone. A topic may
	// only seem gone, to a broker that lags, and must not be read twice for that.
	Sources []Position `json:"sources"`
	// Outputs has where the tails begin: what lies beyond was written for records after Sources.
	Outputs []Position `json:"outputs,omitempty"`
	// Writing means that the owner may have a write in flight.
	Writing bool `json:"writing,omitempty"`
	// Notes are the job's own.
	Notes map[string]string `json:"notes,omitempty"`

	// serial tells apart the checkpoints of the jobs that run here.
	serial int64
}

// Position is a job's place in one topic.
type Position struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
	// Offsets has the next offset to read for each partition.
	Offsets []int64 `json:"offsets"`
}

// In reports whether the position is in that topic, and not in another of its name.
func (p Position) In(topic kafka.Topic) bool {
	return p.Topic == topic.Name && p.ID == topic.HexID()
}

// Offsets gives the place in a topic, or nil if the job has none there.
func (p Progress) Offsets(topic kafka.Topic) []int64 { return offsetsIn(p.Sources, topic) }

// offsetsAt is Offsets for a topic that is likely at that index.
func (p Progress) offsetsAt(index int, topic kafka.Topic) []int64 {
	if index < len(p.Sources) && p.Sources[index].In(topic) {
		return p.Sources[index].Offsets
	}
	return p.Offsets(topic)
}

func offsetsIn(positions []Position, topic kafka.Topic) []int64 {
	if at := slices.IndexFunc(positions, func(s Position) bool { return s.In(topic) }); at >= 0 {
		return positions[at].Offsets
	}
	return nil
}

// Wrote reports whether the job's output went to that topic.
func (p Progress) Wrote(topic kafka.Topic) bool { return p.OutputID == topic.HexID() }

// continues reports whether p is about that revision and output.
func (p Progress) continues(revision string, output kafka.Topic) bool {
	return p.Build != "" && p.Revision == revision && p.Wrote(output) && p.OutputPartitions == len(output.Leaders)
}

// positions lays out the present topics, in order, at the places that earlier has.
func positions(topics []kafka.Topic, earlier []Position) []Position {
	list, absent := make([]Position, len(topics)), slices.Clone(earlier)
	for i, topic := range topics {
		list[i] = Position{Topic: topic.Name, ID: topic.HexID()}
		if at := slices.IndexFunc(absent, func(s Position) bool { return s.In(topic) }); at >= 0 {
			list[i].Offsets = slices.Clone(absent[at].Offsets)
			absent = slices.Delete(absent, at, at+1)
		}
		list[i].Offsets = append(list[i].Offsets, make([]int64, max(len(topic.Leaders)-len(list[i].Offsets), 0))...)
	}
	absent = slices.DeleteFunc(absent, func(s Position) bool { return len(s.Offsets) == 0 || slices.Max(s.Offsets) == 0 })
	return append(list, absent[:min(len(absent), maxAbsentSources)]...)
}

func (p Progress) clone() Progress {
	p.Notes, p.Sources = maps.Clone(p.Notes), slices.Clone(p.Sources)
	for i := range p.Sources {
		p.Sources[i].Offsets = slices.Clone(p.Sources[i].Offsets)
	}
	return p
}

// lag counts the offsets that are lacking to reach the given ends.
func lag(offsets, ends []int64) (total int64) {
	for partition, end := range ends {
		if partition < len(offsets) {
			end -= offsets[partition]
		}
		total += max(end, 0)
	}
	return total
}

// decodeProgress gives the zero Progress for no value.
func decodeProgress(value string) (p Progress, _ error) {
	if value == "" {
		return p, nil
	}
	err := json.Unmarshal([]byte(value), &p)
	switch {
	case p.Format > progressFormat:
		return Progress{}, fmt.Errorf("its progress has format %d and this penstock reads up to %d; upgrade this proxy", p.Format, progressFormat)
	case err != nil || p.Format < 1:
		return Progress{}, errors.New("its stored progress is damaged")
	}
	return p, nil
}
