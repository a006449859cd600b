package maintain

import (
	"bytes"
	"cmp"
	"context"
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
	"penstock/sow/internal/keys"
)

// Producers set the first. The maintainer stores the others on rows, so
// their names and their forms must never change.
const (
	// TableHeader keeps a record from every other table that has the same source.
	TableHeader = "penstock-table"
	// versionHeader is the row's version, as JSON.
	versionHeader = "penstock-version"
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

func spelled(header []byte) string { return strings.ToLower(strings.TrimSpace(string(header))) }

func (s *sourced) isForAnother(record *kgo.Record) bool {
	only, named := krecord.LastHeader(record.Headers, TableHeader)
	return named && string(only) != s.Name
}

// read makes an update of a source record. fault is the record's own.
func (s *sourced) read(ctx context.Context, record *kgo.Record) (u update, fault, err error) {
	header, _ := krecord.LastHeader(record.Headers, krecord.OpHeader)
	u = update{record: record, op: spelled(header), origin: origin{sourceRecord: s.applied.placeOf(record), time: max(record.Timestamp.UnixMilli(), 0)}}
	if u.op != "" && u.op != opMerge && u.op != OpDelete {
		return u, fmt.Errorf("the header %s is %.40q; use %s or %s", krecord.OpHeader, header, opMerge, OpDelete), nil
	}
	if header, conditional := krecord.LastHeader(record.Headers, ConditionHeader); conditional {
		if u.condition, fault = parseCondition(header); fault != nil {
			return u, fault, nil
		}
	}
	// A sample with no body leaves only the record's key.
	if record.Value != nil && (u.op != OpDelete || len(record.Value) > 0) {
		if u.json, fault, err = s.decode(ctx, s.Format, format.ValueOf(record)); fault != nil || err != nil {
			return u, fault, err
		} else if u.json == nil {
			u.json = []byte{}
		}
	}
	if u.time == 0 {
		record.Timestamp = time.Now()
	}
	fault, err = s.findKey(ctx, &u)
	return u, fault, err
}

// change makes row the table's record for an update to what a key has, which may be nil. It gives what the key has then.
func (s *sourced) change(row *kgo.Record, u update, held *remembered) (*remembered, error) {
	old := s.memory.asOf(held, u.record.Timestamp.UnixMilli())
	*row = kgo.Record{Key: u.key, Value: u.record.Value, Headers: withoutOwnHeaders(u.record.Headers), Timestamp: u.record.Timestamp}
	if !bytes.Equal(u.key, u.record.Key) {
		row.Headers = keys.WithoutSchema(row.Headers)
	}
	from := u.origin
	// One that precedes the row can win only by its version, and is no later for that.
	if from.kind = replaced; old != nil && old.source != unknownSource && !u.precedes(old.origin) {
		from.time = max(from.time, old.time)
	}
	if old != nil && s.Version != nil && s.memory.competing {
		from.nulledAt = old.lastNulled()
	}
	var err error
	if u.deletes() {
		err = s.delete(row, &from, u, old)
	} else {
		err = s.replace(row, &from, u, old)
	}
	if err = cmp.Or(err, s.checkSize(row)); err != nil {
		return nil, err
	}
	s.applied.addOrigin(row, from)
	s.newest = max(s.newest, from.time)
	return s.memory.remember(row, from), nil
}

func (s *sourced) delete(row *kgo.Record, from *origin, u update, old *remembered) error {
	var version expr.Value
	if u.json != nil && s.Version != nil {
		s.focus(u, u.json)
		if version = s.Version.Eval(&s.record); !version.IsNull() && !isVersion(version) {
			return s.errVersion()
		}
	}
	if from.kind, from.since = deleted, u.record.Timestamp.UnixMilli(); version.IsNull() {
		from.kind = nulled
	}
	switch meant := u.condition; {
	case meant == nil:
		if lost, err := s.contest(row, from, u, old, version); lost {
			return err
		}
	case old != nil && old.isLive() && old.digest == meant.digest:
		// It takes the row's place in time, so that an update which is still on its way is the later.
		from.sourceRecord, from.time, from.kind = old.sourceRecord, old.time, deleted
	case s.memory.competing && meant.awaits(old):
		// A rebuild has yet to come to the row.
		if from.time = meant.written + 1; s.Version != nil && !meant.version.IsNull() {
			from.kind, version = deleted, meant.version
		}
	default:
		return errChanged
	}
	if version.IsNull() {
		version = old.more().version
	}
	makeTombstone(row, version)
	return nil
}

func makeTombstone(row *kgo.Record, version expr.Value) {
	row.Value = nil
	addHeader(row, index.ReasonHeader, []byte(index.ReasonDeleted))
	addVersion(row, version)
}

func (s *sourced) replace(row *kgo.Record, from *origin, u update, old *remembered) error {
	json := u.json
	if u.op == opMerge {
		if err := s.merge(row, old.more()); err != nil {
			return err
		}
		_, json = format.Unframe(row.Value)
		from.kind = merged
	}
	var version expr.Value
	if s.Version != nil {
		s.focus(u, json)
		if version = s.Version.Eval(&s.record); version.IsNull() {
			return fmt.Errorf("the version %s is missing or null", s.Version)
		} else if !isVersion(version) {
			return s.errVersion()
		}
	}
	if lost, err := s.contest(row, from, u, old, version); lost {
		return err
	}
	addVersion(row, version)
	return s.stamp(row, u.record)
}

// focus turns s.record to an update, with some value.
func (s *sourced) focus(u update, json []byte) {
	s.record.ResetKafka(u.record, json)
	s.record.Key = u.ownKey
}

func isVersion(v expr.Value) bool {
	return (v.Kind() == expr.Number || v.Kind() == expr.String) && len(v.AppendJSON(make([]byte, 0, 32))) <= maxVersionBytes
}

func (s *sourced) errVersion() error {
	return fmt.Errorf("the version %s must be a number or a string of at most %d bytes", s.Version, maxVersionBytes)
}

func addVersion(row *kgo.Record, version expr.Value) {
	if !version.IsNull() {
		addHeader(row, versionHeader, version.AppendJSON(nil))
	}
}

// merge applies the delta that a row holds so far.
func (s *sourced) merge(row *kgo.Record, old details) error {
	if s.Format != format.JSON {
		return fmt.Errorf("a delta needs a table in JSON, and this one is in %s; write the whole value", s.Format)
	}
	if _, own := krecord.LastHeader(row.Headers, krecord.TTLHeader); !own && old.ownTTL != "" {
		addHeader(row, krecord.TTLHeader, []byte(old.ownTTL))
	}
	_, before := format.Unframe(old.value)
	frame, patch := format.Unframe(row.Value)
	value, err := mergepatch.Apply(frame, before, patch)
	if err != nil {
		return fmt.Errorf("the delta cannot be applied: %w", err)
	}
	row.Value = value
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
		addHeader(row, index.TopicHeader, []byte(record.Topic))
	}
	if s.losesTimes {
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
	if !slices.ContainsFunc(headers, isOwnHeader) {
		return slices.Clip(headers)
	}
	return slices.DeleteFunc(slices.Clone(headers), isOwnHeader)
}

func isOwnHeader(header kgo.RecordHeader) bool {
	switch header.Key {
	case krecord.OpHeader, TableHeader, ConditionHeader, versionHeader, index.TopicHeader, TimeHeader, index.ReasonHeader, krecord.ProgressHeader:
		return true
	}
	return false
}

func addHeader(row *kgo.Record, name string, value []byte) {
	row.Headers = append(row.Headers, kgo.RecordHeader{Key: name, Value: value})
}
