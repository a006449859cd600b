package watch

import (
	"cmp"
	"slices"

	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
	"penstock/sow/internal/rowheader"
)

// offPage is the reason for the removal of a row that still matches.
const offPage = "page"

// Nowhere is the From of a row that enters a page, and the To of one that leaves.
const Nowhere = -1

func (r *keptRow) removal(cause index.Row, reason string) Change {
	return Change{Record: query.Record{Table: r.sub.fanout.table.Name, Row: cause}, Removed: reason}
}

// noteLeft keeps a change's reason, if it is about a row that the reader has.
func (p *page) noteLeft(change pending, left bool) {
	shown := p.shownByID[rowID{change.sub, change.row.row.Key()}]
	if delete(p.left, shown); shown != nil && left {
		p.left[shown] = shown.removal(asTombstone(change.row.row), change.reason)
	}
}

// explainLeft finds the reasons after a refill, whose snapshots may be ahead of the changes that were applied.
func (p *page) explainLeft() error {
	for _, shown := range p.shown {
		if p.byID[shown.id()] != nil {
			delete(p.left, shown)
			continue
		}
		var now index.Row
		snapshot := p.w.snapshots[shown.sub.number]
		for row := range snapshot.OfKey(shown.row.Key()) {
			now = row
		}
		if err := snapshot.Err(); err != nil {
			return err
		}
		if now == "" {
			if p.left[shown].Removed == "" {
				p.left[shown] = shown.removal(shown.row, rowheader.Deleted)
			}
			continue
		}
		_, matches, err := p.w.test(untested, shown.sub, &sharedRow{row: now})
		if err != nil {
			return err
		}
		if delete(p.left, shown); !matches {
			p.left[shown] = shown.removal(asTombstone(now), rowheader.Match)
		}
	}
	return nil
}

// markShown notes that the reader has, or is about to have, the page as it stands.
func (p *page) markShown() {
	p.shown, p.shownByID, p.left = slices.Clone(p.visible()), map[rowID]*keptRow{}, map[*keptRow]Change{}
	for _, r := range p.shown {
		p.shownByID[r.id()] = r
	}
}

// showAll gives the reader its first page.
func (p *page) showAll(visit func(query.Record) error) error {
	for _, r := range p.shown {
		record, err := p.w.after.Project(&r.sub.fanout.table.Table, r.row, p.w.options.Plan.Select)
		if err == nil {
			err = p.send(Change{Record: record}, func(change Change) error { return visit(change.Record) })
		}
		if err != nil {
			return err
		}
	}
	return p.w.turns.Yield()
}

// showChanges turns the reader's list into the page as it stands, and reports whether they differed.
func (p *page) showChanges(visit func(Change) error) (differed bool, _ error) {
	if slices.Equal(p.shown, p.visible()) {
		return false, nil
	}
	list, before, left := p.shown, p.shownByID, p.left
	p.markShown()
	for at := len(list) - 1; at >= 0; at-- {
		old := list[at]
		if p.shownByID[old.id()] != nil {
			continue
		}
		change := left[old]
		if change.Removed == "" {
			change = old.removal(cmp.Or(p.byID[old.id()], old).row, offPage)
		}
		change.From, change.To = at, Nowhere
		list, differed = slices.Delete(list, at, at+1), true
		if err := p.send(change, visit); err != nil {
			return false, err
		}
	}
	// Rows that were not written are in order already. Each of the others goes just after the one that is to precede it.
	var previous *keptRow
	for _, r := range p.shown {
		old := before[r.id()]
		if old != nil && old.row == r.row {
			previous = old
			continue
		}
		from, oldRow := slices.Index(list, old), index.Row("")
		if old != nil {
			list, oldRow = slices.Delete(list, from, from+1), old.row
		}
		to := slices.Index(list, previous) + 1
		list, previous, differed = slices.Insert(list, to, r), r, true
		change, err := p.w.update(r.sub, r.row, oldRow)
		if change.From, change.To = from, to; err == nil {
			err = p.send(change, visit)
		}
		if err != nil {
			return false, err
		}
	}
	return differed, p.w.turns.Yield()
}

func (p *page) send(change Change, visit func(Change) error) error {
	if err := p.w.send(change, visit); err != nil {
		return err
	}
	return p.w.yieldIfDue()
}
