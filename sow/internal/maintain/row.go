package maintain

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/expr/mergepatch"
	"penstock/internal/format"
	"penstock/internal/krecord"
	"penstock/sow/internal/index"
)

// Producers set the first. The maintainer stores the others on rows, so
// their names and their forms must never change.
const (
	// TableHeader keeps a record from every other table that has the same source.
	TableHeader = "penstock-table"
	// versionHeader is the row's version, as JSON.
	versionHeader = "penstock-version"
	// TopicHeader names the source of a row, where the source is a glob.
	TopicHeader = "penstock-topic"
	// TimeHeader is the source record's timestamp in milliseconds, where the
	// broker replaces the row's own.
	TimeHeader = "penstock-timestamp"
)

const (
	opMerge = "merge"
	// OpDelete is the value of krecord.OpHeader that deletes.
	OpDelete = "delete"

	maxLifetime     = 100 * 365 * 24 * time.Hour
	maxVersionBytes = 1024
)

var (
	errOutdated = errors.New("the row has a higher version")
	errApplied  = errors.New("an earlier run has written it")
)

// recallFor says what the maintainer must know of the table to take the records.
func (s *sourced) recallFor(records []*kgo.Record) (needed recall) {
	for _, record := range records {
		for _, header := range record.Headers {
			switch {
			case header.Key == krecord.OpHeader && s.Format == format.JSON && spelled(header.Value) == opMerge:
				return keepsValues
			case header.Key == krecord.TTLHeader:
				needed = keepsStamps
			}
		}
	}
	return needed
}

func spelled(header []byte) string { return strings.ToLower(strings.TrimSpace(string(header))) }

// row is the table's record for one of the source's, whose value decodes to json.
// It comes with errOutdated or errApplied if it is not to be written.
func (s *sourced) row(record *kgo.Record, json []byte) (*kgo.Record, error) {
	header, _ := krecord.LastHeader(record.Headers, krecord.OpHeader)
	op := spelled(header)
	if op != "" && op != opMerge && op != OpDelete {
		return nil, fmt.Errorf("the header %s is %.40q; use %s or %s", krecord.OpHeader, header, opMerge, OpDelete)
	}
	if op == OpDelete && len(record.Value) == 0 {
		json = nil // a sample with no body leaves only the record's key
	} else if json == nil && record.Value != nil {
		json = []byte{}
	}
	if record.Timestamp.UnixMilli() <= 0 {
		record.Timestamp = time.Now()
	}
	s.record.ResetKafka(record, json)
	key, err := s.key(record, json)
	if err != nil {
		return nil, err
	}
	old := s.memory.find(key, record.Timestamp.UnixMilli())
	s.rows = append(s.rows, kgo.Record{Key: key, Value: record.Value, Headers: withoutOwnHeaders(record.Headers), Timestamp: record.Timestamp})
	row := s.place(&s.rows[len(s.rows)-1])
	if s.applied.earlier != nil && s.applied.has(record, key, row.Partition) {
		return row, errApplied
	}
	if json == nil || op == OpDelete {
		if version := s.version(); json != nil && !version.IsNull() && old.beats(version) {
			return row, errOutdated
		}
		row.Value = nil
		addHeader(row, index.ReasonHeader, []byte(index.ReasonDeleted))
		return row, s.checkSize(row)
	}
	if op == opMerge {
		if err := s.merge(row, record, old); err != nil {
			return nil, err
		}
	}
	if s.Version != nil {
		version := s.version()
		text := version.AppendJSON(nil)
		switch {
		case version.IsNull():
			return nil, fmt.Errorf("the version %s is missing or null", s.Version)
		case version.Kind() != expr.Number && version.Kind() != expr.String || len(text) > maxVersionBytes:
			return nil, fmt.Errorf("the version %s must be a number or a string of at most %d bytes", s.Version, maxVersionBytes)
		case old.beats(version):
			return row, errOutdated
		}
		addHeader(row, versionHeader, text)
	}
	return row, errors.Join(s.stamp(row, record), s.checkSize(row))
}

func (s *sourced) key(record *kgo.Record, json []byte) (key []byte, err error) {
	if json != nil {
		if err := s.record.Err(); err != nil {
			return nil, err
		}
	}
	switch start := len(s.keys); {
	case json != nil && len(s.Key) > 0:
		grown, err := s.Key.Append(slices.Grow(s.keys, 1), &s.record) // an empty key is not a null one
		if err != nil {
			return nil, err
		}
		s.keys = grown
		return slices.Clip(grown[start:]), nil
	case record.Key != nil:
		return record.Key, nil
	case json == nil:
		return nil, errors.New("a null value deletes the row of the record's key, and the record has no key")
	}
	return nil, errors.New("the record has no key, and the table defines none")
}

func (s *sourced) version() expr.Value {
	if s.Version == nil {
		return expr.Value{}
	}
	return s.Version.Eval(&s.record)
}

// merge applies a delta, and leaves s.record on the result.
func (s *sourced) merge(row, delta *kgo.Record, old *remembered) error {
	if s.Format != format.JSON {
		return fmt.Errorf("a delta needs a table in JSON, and this one is in %s; write the whole value", s.Format)
	}
	var before []byte
	if old != nil {
		_, before = format.Unframe(old.value)
		if _, own := krecord.LastHeader(row.Headers, krecord.TTLHeader); !own && old.ownTTL != "" {
			addHeader(row, krecord.TTLHeader, []byte(old.ownTTL))
		}
	}
	frame, patch := format.Unframe(delta.Value)
	merged, err := mergepatch.Apply(frame, before, patch)
	if err != nil {
		return fmt.Errorf("the delta cannot be applied: %w", err)
	}
	row.Value = merged
	s.record.ResetKafka(delta, merged[len(frame):])
	return nil
}

// stamp adds what the next owner, or a delete, must know of the row.
func (s *sourced) stamp(row, record *kgo.Record) error {
	if text, own := krecord.LastHeader(row.Headers, krecord.TTLHeader); own {
		if _, err := parseLifetime(text); err != nil {
			return err
		}
		s.session.Notes[lifetimesNote] = "yes"
	}
	if s.Source.IsGlob() {
		addHeader(row, TopicHeader, []byte(record.Topic))
	}
	if s.History > 0 {
		addHeader(row, TimeHeader, strconv.AppendInt(nil, record.Timestamp.UnixMilli(), 10))
	}
	return nil
}

func parseLifetime(text []byte) (time.Duration, error) {
	lifetime, err := time.ParseDuration(spelled(text))
	if err != nil || lifetime < 0 || lifetime > maxLifetime {
		return 0, fmt.Errorf("the header %s is %.40q; use a time such as 30s or 2h, or 0 for ever", krecord.TTLHeader, text)
	}
	return lifetime, nil
}

func (r *run) checkSize(row *kgo.Record) error {
	if bytes := size(row); bytes > r.maxRow {
		return fmt.Errorf("the row has %d bytes, and the most is %d", bytes, r.maxRow)
	}
	return nil
}

// withoutOwnHeaders keeps a producer from speaking for the maintainer.
func withoutOwnHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	own := func(header kgo.RecordHeader) bool {
		switch header.Key {
		case krecord.OpHeader, TableHeader, versionHeader, TopicHeader, TimeHeader, index.ReasonHeader, krecord.ProgressHeader:
			return true
		}
		return false
	}
	if !slices.ContainsFunc(headers, own) {
		return slices.Clip(headers)
	}
	return slices.DeleteFunc(slices.Clone(headers), own)
}

func addHeader(row *kgo.Record, name string, value []byte) {
	row.Headers = append(row.Headers, kgo.RecordHeader{Key: name, Value: value})
}
