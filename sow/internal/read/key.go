package read

import (
	"context"
	"slices"

	"penstock/sow/internal/failure"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/query"
	"penstock/sow/internal/tableset"
)

// finder looks up the keys that a reader names in one snapshot, as if that had no hidden row.
type finder struct {
	limits      *query.Limits
	table       query.Table
	decodedKeys bool
	snapshot    index.Snapshot
	restriction *query.Restriction
}

func (r *Reader) finder(e tableset.Entry, snapshot index.Snapshot, q Query) finder {
	return finder{r.Limits, r.readable(e), e.Table.HasDecodedKeys(), snapshot, q.Restrictions[e.Table.Name]}
}

// resolve gives the key that the reader means by some text.
func (f finder) resolve(ctx context.Context, text string) (string, error) {
	if !f.decodedKeys {
		return text, nil
	}
	for first := range f.snapshot.Rows() {
		for _, key := range keys.Spellings(text, first.Key()) {
			if rows, err := f.show(ctx, slices.Collect(f.snapshot.OfKey(key))); err != nil || len(rows) > 0 {
				return key, err
			}
		}
		break
	}
	return text, nil
}

// stored gives the rows of a key, to which the restriction has yet to be applied.
func (f finder) stored(ctx context.Context, text string) ([]index.Row, error) {
	key, err := f.resolve(ctx, text)
	if err != nil {
		return nil, err
	}
	rows := slices.Collect(f.snapshot.OfKey(key))
	return rows, failure.Of(f.table.Name, f.snapshot.Err())
}

// shown gives the rows of a key as the reader sees them.
func (f finder) shown(ctx context.Context, text string) ([]index.Row, error) {
	rows, err := f.stored(ctx, text)
	if err != nil {
		return nil, err
	}
	return f.show(ctx, rows)
}

func (f finder) show(ctx context.Context, rows []index.Row) ([]index.Row, error) {
	if f.restriction == nil {
		return rows, nil
	}
	return f.limits.Show(ctx, new(f.table), f.restriction, rows)
}
