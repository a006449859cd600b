package view

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/rawjson"
	"penstock/sow/internal/define"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/maintain/state"
	"penstock/sow/internal/rowheader"
)

var errNoObject = errors.New("a join adds a field to the row, and the value is not a JSON object")

// joiner is one join. Its side has the other table's rows, by what the join's Key gives for each.
type joiner struct {
	*side
	def     *define.Join
	name    []byte // As, in JSON
	reads   expr.Reads
	values  []expr.Value
	scratch []byte
}

func newJoiner(other *side, join *define.Join) *joiner {
	name, _ := json.Marshal(join.As) // a string always encodes
	return &joiner{side: other, def: join, name: name, reads: expr.ReadsOf(join.Key...), values: make([]expr.Value, len(join.Key))}
}

// target is the key that a record looks up, or nil if a part of it is null.
func (j *joiner) target(record *expr.Record) ([]byte, error) {
	if err := j.reads.Check(record, "the join's key"); err != nil {
		return nil, err
	}
	defer clear(j.values)
	for i, part := range j.def.Key {
		if j.values[i] = part.Eval(record); j.values[i].IsNull() {
			return nil, nil
		}
	}
	target, err := expr.AppendKey([]byte{}, j.values...)
	if err == nil && j.values[0].Kind() == expr.Object && j.def.Table.HasDecodedKeys() {
		target = keys.FromText(target).JoinedBy(j.def.Key)
	}
	return target, err
}

// joined is an object with the target's row last, in place of any field of that name. It is valid until the next call.
func (j *joiner) joined(object, target []byte) []byte {
	out := j.scratch[:0]
	out = append(out, '{')
	for name, value := range rawjson.QuotedMembers(rawjson.Trim(rawjson.View(object))) {
		if rawjson.Unquote(name) != j.def.As {
			out = append(append(append(append(out, name...), ':'), value...), ',')
		}
	}
	var other []byte
	if target != nil {
		other = j.peek(target).input.value
	}
	if other == nil {
		other = []byte("null")
	}
	out = append(append(append(append(out, j.name...), ':'), other...), '}')
	j.scratch = out
	return out
}

// referrers is the prefix of the keys of the source's rows that join a target.
func (j *joiner) referrers(target []byte) []byte {
	return kbin.AppendCompactBytes([]byte{targetsSpace, j.number}, target)
}

// deriveJoined passes e.record, which is origin with that JSON, through each join in turn. After
// an error the result has the targets so far, since a change to one of them may be the remedy.
func (e *Engine) deriveJoined(origin *kgo.Record, object []byte) (contribution, error) {
	targets := make([][]byte, 0, len(e.joins))
	for _, j := range e.joins {
		target, err := j.target(&e.record)
		if err != nil {
			return contribution{targets: targets}, err
		}
		targets, object = append(targets, target), j.joined(object, target)
		e.record.ResetKafka(origin, object)
	}
	c, err := e.derive(origin, object)
	c.targets = targets
	return c, err
}

// replaceTargets notes which rows a key of the source joins.
func (e *Engine) replaceTargets(key []byte, before, after [][]byte) {
	for i, j := range e.joins {
		var old, target []byte
		if i < len(before) {
			old = before[i]
		}
		if i < len(after) {
			target = after[i]
		}
		if (old == nil) == (target == nil) && bytes.Equal(old, target) {
			continue
		}
		if old != nil {
			e.store.Delete(append(j.referrers(old), key...))
		}
		if target != nil {
			e.store.Set(append(j.referrers(target), key...), nil)
		}
	}
}

// ApplyJoined takes the next record of the table of one of the view's Joins. A row
// that cannot be decoded counts as missing.
func (e *Engine) ApplyJoined(join int, in Input) error {
	if in.Key == nil {
		return nil
	}
	j, key, r, err := e.joins[join], in.Key, newRow(in.Record), in.DecodeErr
	if in.Decoded.IsStruct() {
		key = in.Decoded.JoinedBy(j.def.Key)
	}
	if r.deleted {
		return e.deleteJoined(j, key, r)
	}
	if e.record.Reset(in.JSON); err == nil {
		err = e.record.Err()
	}
	if err == nil {
		r.input.value = bytes.TrimSpace(in.JSON)
	} else if j.isFirstOfItsTable(e.view) {
		e.reject(in.Record, err)
	}
	return e.setJoinedRow(j, key, r.partition, r)
}

// isFirstOfItsTable picks the join that reports a bad row, where the view reads one table several times.
func (j *joiner) isFirstOfItsTable(view *define.Table) bool {
	for _, earlier := range view.Joins[:j.number-1] {
		if earlier.Table == j.def.Table {
			return false
		}
	}
	return j.def.Table != view.From
}

func (e *Engine) deleteJoined(j *joiner, key []byte, r *row) error {
	if j.def.Table.Maintained() {
		return e.setJoinedRow(j, key, r.partition, nil)
	}
	if err := e.setJoinedRow(j, key, r.partition, r); err != nil {
		return err
	}
	for key, partition := range j.evictable(e.tombstoneLimit()) {
		if err := e.setJoinedRow(j, key, partition, nil); err != nil {
			return err
		}
	}
	return e.Err()
}

// TrimJoined is Trim for the table of one of the view's Joins.
func (e *Engine) TrimJoined(join int, starts []int64) error {
	for key, partition := range e.joins[join].below(starts) {
		if err := e.setJoinedRow(e.joins[join], key, partition, nil); err != nil {
			return err
		}
	}
	return e.Err()
}

func (e *Engine) setJoinedRow(j *joiner, key []byte, partition int32, r *row) error {
	if r.isBelow(j.starts) {
		r = nil
	}
	rows := j.rows(key)
	before := first(rows).input.value
	rows, _ = j.replace(key, rows, partition, r)
	if j.put(key, rows); bytes.Equal(before, first(rows).input.value) {
		return e.Err()
	}
	// Only the targets of later joins can change meanwhile.
	for referrer := range state.Each(e.store, j.referrers(key)...) {
		if rows := e.source.rows(referrer); len(rows) > 0 {
			before := rows[0].contribution
			e.rejoin(referrer, rows[0])
			e.source.put(referrer, rows)
			e.replaceContribution(referrer, before, rows[0].contribution, rowheader.Match)
		}
		if err := e.Err(); err != nil {
			return err
		}
	}
	return e.Err()
}

// rejoin brings a source row up to date with the rows that it joins.
func (e *Engine) rejoin(key []byte, r *row) {
	origin := &kgo.Record{
		Topic: e.view.From.Name, Partition: r.partition, Offset: r.offset, Timestamp: time.UnixMilli(r.timestamp),
		Key: key, Value: r.input.value, Headers: r.input.headers,
	}
	e.record.ResetKafka(origin, origin.Value)
	var err error
	if r.contribution, err = e.deriveJoined(origin, origin.Value); err != nil {
		e.reject(origin, err)
	}
}
