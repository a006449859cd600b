package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"penstock/e2e/harness"
)

// pageFollower follows a live page.
type pageFollower struct {
	fixture *randomFixture
	query   modelQuery
	rows    []modelRow
	// whole is false within a snapshot or a batch.
	whole bool
}

func (s *randomFixture) newPage(q modelQuery) *pageFollower {
	return &pageFollower{fixture: s, query: q}
}

func (f *pageFollower) begin(resuming bool) {
	if !resuming {
		f.rows, f.whole = nil, false
	}
}

func (f *pageFollower) take(event harness.Event) error {
	var data struct {
		watchedRow
		From, Position *int
		Records        int
	}
	_ = json.Unmarshal([]byte(event.Data), &data) // a heartbeat has none
	switch event.Name {
	case "record", "update", "remove":
		f.whole = false
		if !f.move(data.watchedRow, data.From, data.Position) {
			return fmt.Errorf("%+v does not fit the page %+v", event, f.rows)
		}
	case "snapshot_end", "page_end":
		if f.whole = true; len(f.rows) != data.Records || len(f.rows) > f.query.limit {
			return fmt.Errorf("got %+v with the page %+v", event, f.rows)
		}
		return f.fixture.checkPossible(f.query, f.rows)
	case "reset":
		f.begin(false)
	case "resumed", "end":
		if !f.whole || event.Name == "end" {
			return fmt.Errorf("got %+v with the page %+v", event, f.rows)
		}
	}
	return nil
}

// move takes a row from one place, or puts it in another, or both.
func (f *pageFollower) move(changed watchedRow, from, to *int) bool {
	var row modelRow
	if from != nil {
		if *from >= len(f.rows) || strconv.Itoa(f.rows[*from].ID) != changed.Key {
			return false
		}
		if changed.Delta {
			row = f.rows[*from]
		}
		f.rows = slices.Delete(f.rows, *from, *from+1)
	}
	if to == nil {
		return from != nil
	}
	if *to > len(f.rows) || json.Unmarshal(changed.Value, &row) != nil {
		return false
	}
	f.rows = slices.Insert(f.rows, *to, row)
	return true
}

func (f *pageFollower) check(want map[string]tableState) error {
	rows := f.query.answer(want["latest"])
	rows = rows[min(f.query.offset, len(rows)):min(f.query.offset+f.query.limit, len(rows))]
	if !f.whole || !slices.Equal(f.rows, rows) {
		return fmt.Errorf("it has %+v, not %+v", f.rows, rows)
	}
	return nil
}
