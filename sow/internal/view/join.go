package view

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/tidwall/btree"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/headers"
	"penstock/internal/rawjson"
	"penstock/sow/internal/define"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/rowheader"
)

var errNoObject = errors.New("a join adds a field to the row, and the value is not a JSON object")

// joinInput is a row's JSON, kept for when the other side of the join changes.
type joinInput struct {
	value []byte
	// The rest is for the source's rows. One with a null in its key has no target.
	headers   []kgo.RecordHeader
	target    string
	hasTarget bool
}

type joiner struct {
	def        *define.Join
	name       []byte // As, in JSON
	reads      expr.Reads
	other      sourceRows // by what Key gives for each row
	tombstones tombstones
	byTarget   *btree.BTreeG[*row] // the source's rows by target
	scratch    []byte
}

func newJoiner(join *define.Join) *joiner {
	name, _ := json.Marshal(join.As) // a string always encodes
	return &joiner{def: join, name: name, reads: expr.ReadsOf(join.Key...), other: sourceRows{}, tombstones: tombstones{byAge: newTree(byAge)}, byTarget: newTree(func(a, b *row) bool {
		if a.joinInput.target != b.joinInput.target {
			return a.joinInput.target < b.joinInput.target
		}
		return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(a.offset, b.offset)) < 0
	})}
}

// inputOf keeps a source row, which record has been reset to.
func (j *joiner) inputOf(record *expr.Record, in Input) (*joinInput, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(in.JSON), []byte("{")) {
		return nil, errNoObject
	}
	if err := j.reads.Check(record, "the join's key"); err != nil {
		return nil, err
	}
	h := &joinInput{value: bytes.Clone(in.JSON), headers: headers.Clone(in.Headers)}
	values := make([]expr.Value, len(j.def.Key))
	for i, part := range j.def.Key {
		if values[i] = part.Eval(record); values[i].IsNull() {
			return h, nil
		}
	}
	var err error
	if j.scratch, err = expr.AppendKey(j.scratch[:0], values...); err != nil {
		return nil, err
	}
	if h.target, h.hasTarget = string(j.scratch), true; values[0].Kind() == expr.Object && j.def.Table.HasDecodedKeys() {
		h.target = string(keys.FromText(j.scratch).JoinedBy(j.def.Key))
	}
	return h, nil
}

// value is the JSON of the other table's row, or nil.
func (j *joiner) value(key string) []byte {
	if r := j.other[key]; r != nil && r.joinInput != nil {
		return r.joinInput.value
	}
	return nil
}

// joined is the source row's object, with the other row last, in place of any
// field of that name. It is valid until the next call.
func (j *joiner) joined(h *joinInput) []byte {
	out := j.scratch[:0]
	out = append(out, '{')
	for name, value := range rawjson.QuotedMembers(rawjson.Trim(rawjson.View(h.value))) {
		if rawjson.Unquote(name) != j.def.As {
			out = append(append(append(append(out, name...), ':'), value...), ',')
		}
	}
	out = append(append(out, j.name...), ':')
	if other := j.value(h.target); h.hasTarget && other != nil {
		out = append(out, other...)
	} else {
		out = append(out, "null"...)
	}
	out = append(out, '}')
	j.scratch = out
	return out
}

func (e *Engine) deriveJoined(r *row, origin *kgo.Record) (contribution, error) {
	joined := e.join.joined(r.joinInput)
	e.record.ResetKafka(origin, joined)
	return e.derive(origin, joined)
}

// ApplyJoined takes the next record of the table that the view joins. A row that
// cannot be decoded counts as missing.
func (e *Engine) ApplyJoined(in Input) error {
	if in.Key == nil {
		return nil
	}
	r, err := newRow(in.Record), in.DecodeErr
	if in.Decoded.IsStruct() {
		r.key = string(in.Decoded.JoinedBy(e.join.def.Key))
	}
	if r.deleted {
		return e.deleteJoined(r)
	}
	if e.record.Reset(in.JSON); err == nil {
		err = e.record.Err()
	}
	if err == nil {
		r.joinInput = &joinInput{value: bytes.Clone(bytes.TrimSpace(in.JSON))}
	} else {
		e.reject(in.Record, err)
	}
	return e.setJoinedRow(r.key, r.partition, r)
}

func (e *Engine) deleteJoined(r *row) error {
	if e.join.def.Table.Maintained() {
		return e.setJoinedRow(r.key, r.partition, nil)
	}
	err := e.setJoinedRow(r.key, r.partition, r)
	for r = e.join.tombstones.evictable(e.tombstoneLimit()); r != nil && err == nil; r = e.join.tombstones.evictable(e.tombstoneLimit()) {
		err = e.setJoinedRow(r.key, r.partition, nil)
	}
	return err
}

// TrimJoined is Trim for the table that the view joins.
func (e *Engine) TrimJoined(starts []int64) error {
	for _, r := range e.join.other.below(starts) {
		if err := e.setJoinedRow(r.key, r.partition, nil); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) setJoinedRow(key string, partition int32, r *row) error {
	before := e.join.value(key)
	old := e.join.other.replace(key, partition, r)
	if e.join.tombstones.replace(old, r); old != nil {
		e.used.add(-old.cost())
	}
	if r != nil {
		e.used.add(r.cost())
	}
	if !bytes.Equal(before, e.join.value(key)) {
		e.join.byTarget.Ascend(&row{partition: -1, joinInput: &joinInput{target: key}}, func(source *row) bool {
			if source.joinInput.target != key {
				return false
			}
			if source.joinInput.hasTarget {
				e.rejoin(source)
			}
			return e.checkSize() == nil
		})
	}
	return e.checkSize()
}

// rejoin brings a source row up to date with the row that it joins.
func (e *Engine) rejoin(r *row) {
	origin := &kgo.Record{
		Topic: e.view.From.Name, Partition: r.partition, Offset: r.offset, Timestamp: time.UnixMilli(r.timestamp),
		Key: []byte(r.key), Value: r.joinInput.value, Headers: r.joinInput.headers,
	}
	after, err := e.deriveJoined(r, origin)
	if err != nil {
		e.reject(origin, err)
	}
	before := r.contribution
	e.used.add(-r.cost())
	r.contribution = after
	e.used.add(r.cost())
	if e.source[r.key] == r {
		e.replaceContribution(r.key, before, after, rowheader.Match)
	}
}
