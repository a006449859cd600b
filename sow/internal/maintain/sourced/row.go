package sourced

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/headers"
	"penstock/internal/mergepatch"
	"penstock/sow/internal/maintain/applied"
	"penstock/sow/internal/maintain/worker"
	"penstock/sow/internal/rowheader"
)

const maxTTL = 100 * 365 * 24 * time.Hour

func normalized(header []byte) string { return strings.ToLower(strings.TrimSpace(string(header))) }

func (m *maintainer) isForAnother(record *kgo.Record) bool {
	only, named := headers.Last(record.Headers, rowheader.Table)
	return named && string(only) != m.table.Name
}

// parse makes an update of a source record.
func (m *maintainer) parse(ctx context.Context, record *kgo.Record) (u update, invalid, err error) {
	header, _ := headers.Last(record.Headers, headers.Op)
	u = update{record: record, op: normalized(header), Origin: applied.Origin{Position: m.applied.PositionOf(record), Time: max(record.Timestamp.UnixMilli(), 0)}}
	if u.op != "" && u.op != rowheader.OpMerge && u.op != rowheader.OpDelete {
		return u, fmt.Errorf("the header %s is %.40q; use %s or %s", headers.Op, header, rowheader.OpMerge, rowheader.OpDelete), nil
	}
	if header, conditional := headers.Last(record.Headers, rowheader.IfRow); conditional {
		if u.condition, invalid = rowheader.ParseCondition(header); invalid != nil {
			return u, invalid, nil
		}
	}
	// A sample with no body leaves only the record's key.
	if record.Value != nil && (u.op != rowheader.OpDelete || len(record.Value) > 0) {
		if u.json, invalid, err = m.run.Decode(ctx, m.table.Format, format.ValueOf(record)); invalid != nil || err != nil {
			return u, invalid, err
		} else if u.json == nil {
			u.json = []byte{}
		}
	}
	if u.Time == 0 {
		record.Timestamp = time.Now()
	}
	invalid, err = m.findKey(ctx, &u)
	return u, invalid, err
}

// makeRow makes row the table's record for an update to what a key has, which may be nil. It gives what the key has then.
func (m *maintainer) makeRow(row *kgo.Record, u update, current *keyState) (*keyState, error) {
	old := m.states.asOf(current, u.record.Timestamp.UnixMilli())
	*row = kgo.Record{Key: u.key, Value: u.record.Value, Headers: rowheader.WithoutReserved(u.record.Headers), Timestamp: u.record.Timestamp}
	if !bytes.Equal(u.key, u.record.Key) {
		row.Headers = rowheader.WithoutKeySchema(row.Headers)
	}
	from := u.Origin
	// One that precedes the row can win only by its version, and is no later for that.
	if from.Kind = applied.Replaced; old != nil && old.Source != applied.UnknownSource && !u.Precedes(old.Origin) {
		from.Time = max(from.Time, old.Time)
	}
	if old != nil && m.table.Version != nil && m.states.multiPartition {
		from.UnversionedAt = old.LastUnversioned()
	}
	var err error
	if u.isDelete() {
		err = m.delete(row, &from, u, old)
	} else {
		err = m.replace(row, &from, u, old)
	}
	if err = cmp.Or(err, m.checkSize(row)); err != nil {
		return nil, err
	}
	m.applied.AddOrigin(row, from)
	m.newest = max(m.newest, from.Time)
	return m.states.stateOf(row, from), nil
}

func (m *maintainer) delete(row *kgo.Record, from *applied.Origin, u update, old *keyState) error {
	var version expr.Value
	if u.json != nil && m.table.Version != nil {
		m.loadRecord(u, u.json)
		if version = m.table.Version.Eval(&m.record); !version.IsNull() && !rowheader.IsVersion(version) {
			return m.errVersion()
		}
	}
	if from.Kind, from.DeletedAt = applied.Deleted, u.record.Timestamp.UnixMilli(); version.IsNull() {
		from.Kind = applied.Unversioned
	}
	switch condition := u.condition; {
	case condition == nil:
		if lost, err := m.checkOrder(row, from, u, old, version); lost {
			return err
		}
	case old != nil && old.IsLive() && old.digest == condition.Digest:
		// It takes the row's place in time, so that an update which is still on its way is the later.
		from.Position, from.Time, from.Kind = old.Position, old.Time, applied.Deleted
	case m.states.multiPartition && isUnread(condition, old):
		// A rebuild has yet to come to the row.
		if from.Time = condition.Written + 1; m.table.Version != nil && !condition.Version.IsNull() {
			from.Kind, version = applied.Deleted, condition.Version
		}
	default:
		return errChanged
	}
	if version.IsNull() {
		version = old.detailsOrZero().version
	}
	makeTombstone(row, version)
	return nil
}

func makeTombstone(row *kgo.Record, version expr.Value) {
	row.Value = nil
	rowheader.Add(row, rowheader.Reason, []byte(rowheader.Deleted))
	addVersion(row, version)
}

func (m *maintainer) replace(row *kgo.Record, from *applied.Origin, u update, old *keyState) error {
	json := u.json
	if u.op == rowheader.OpMerge {
		if err := m.merge(row, old.detailsOrZero()); err != nil {
			return err
		}
		_, json = format.Unframe(row.Value)
		from.Kind = applied.Merged
	}
	var version expr.Value
	if m.table.Version != nil {
		m.loadRecord(u, json)
		if version = m.table.Version.Eval(&m.record); version.IsNull() {
			return fmt.Errorf("the version %s is missing or null", m.table.Version)
		} else if !rowheader.IsVersion(version) {
			return m.errVersion()
		}
	}
	if lost, err := m.checkOrder(row, from, u, old, version); lost {
		return err
	}
	addVersion(row, version)
	return m.addRowHeaders(row, u.record)
}

// loadRecord turns m.record to an update, with some value.
func (m *maintainer) loadRecord(u update, json []byte) {
	m.record.ResetKafka(u.record, json)
	m.record.Key = u.ownKey
}

func (m *maintainer) errVersion() error {
	return fmt.Errorf("the version %s must be a number or a string of at most %d bytes", m.table.Version, rowheader.MaxVersionBytes)
}

func addVersion(row *kgo.Record, version expr.Value) {
	if !version.IsNull() {
		rowheader.Add(row, rowheader.Version, version.AppendJSON(nil))
	}
}

// merge applies the delta that a row holds so far.
func (m *maintainer) merge(row *kgo.Record, old details) error {
	if m.table.Format != format.JSON {
		return fmt.Errorf("a delta needs a table in JSON, and this one is in %s; write the whole value", m.table.Format)
	}
	if _, own := headers.Last(row.Headers, headers.TTL); !own && old.ownTTL != "" {
		rowheader.Add(row, headers.TTL, []byte(old.ownTTL))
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

// addRowHeaders adds what the next owner, or a delete, must know of the row.
func (m *maintainer) addRowHeaders(row, record *kgo.Record) error {
	if text, own := headers.Last(row.Headers, headers.TTL); own {
		if _, err := parseTTL(text); err != nil {
			return err
		}
		m.session.Notes[ownTTLNote] = "yes"
	}
	if m.table.Source.IsGlob() {
		rowheader.Add(row, rowheader.Topic, []byte(record.Topic))
	}
	if m.appendTime {
		rowheader.Add(row, rowheader.Time, strconv.AppendInt(nil, record.Timestamp.UnixMilli(), 10))
	}
	return nil
}

func parseTTL(text []byte) (time.Duration, error) {
	lifetime, err := time.ParseDuration(normalized(text))
	if err != nil || lifetime < 0 || lifetime > maxTTL {
		return 0, fmt.Errorf("the header %s is %.40q; use a time such as 30s or 2h, or 0 for ever", headers.TTL, text)
	}
	return lifetime, nil
}

func (m *maintainer) checkSize(row *kgo.Record) error {
	if bytes := worker.Size(row); bytes > m.run.Out.MaxRow {
		return fmt.Errorf("the row has %d bytes, and the most is %d", bytes, m.run.Out.MaxRow)
	}
	return nil
}
