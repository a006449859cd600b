package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
)

// modelRow is an order as a table shows it. Its version counts the key's writes, deletes included.
type modelRow struct {
	ID      int `json:"id"`
	Version int `json:"v"`
	Shop    int `json:"shop"`
	Q       int `json:"q"`
}

var modelTables = []string{"latest", "wide", "placed", "cities"}

// tableState is a table's values by key, each in the one spelling that equal values share.
type tableState map[string]string

func canonical(value any) string {
	text, _ := json.Marshal(value) // the values are plain
	var plain any
	_ = json.Unmarshal(text, &plain)
	text, _ = json.Marshal(plain)
	return string(text)
}

// edition numbers the definitions that the tables go through. The first is randomTablesConfig, and editionConfig has the others.
type edition int

// wideAbove is the quantity that a row of "wide" exceeds.
func (e edition) wideAbove() int { return []int{5, 3, 7}[e%3] }

// rows gives those of a state of "latest", or of a table like it, by key.
func (state tableState) rows() map[string]modelRow {
	rows := map[string]modelRow{}
	for key, value := range state {
		var row modelRow
		_ = json.Unmarshal([]byte(value), &row) // canonical wrote it
		rows[key] = row
	}
	return rows
}

// recompute gives every table from scratch.
func (e edition) recompute(orders map[int]modelRow, cities map[int]string) map[string]tableState {
	tables := map[string]tableState{"latest": {}, "wide": {}, "placed": {}, "cities": {}}
	type total struct {
		N    int `json:"n"`
		Q    int `json:"q"`
		Most int `json:"most"`
	}
	totals := map[string]total{}
	for id, row := range orders {
		key := strconv.Itoa(id)
		if tables["latest"][key] = canonical(row); row.Q > e.wideAbove() {
			tables["wide"][key] = canonical(row)
		}
		var city any
		group := "null"
		if name, found := cities[row.Shop]; found {
			city, group = name, name
		}
		placed := map[string]any{"v": row.Version, "q": row.Q, "city": city}
		if e > 0 {
			placed["near"], placed[fmt.Sprint("id", e)] = nil, id
			if name, found := cities[row.Q]; found {
				placed["near"] = name
			}
		}
		tables["placed"][key] = canonical(placed)
		totals[group] = total{totals[group].N + 1, totals[group].Q + row.Q, max(totals[group].Most, row.Q)}
	}
	for group, sums := range totals {
		tables["cities"][group] = canonical(sums)
	}
	return tables
}

// replica is what one reader has made of a table.
type replica struct {
	state    tableState
	versions map[string]int
	// exact, if set, says for which keys the reader is owed every write, once.
	exact func(key string) bool
	// counted has the keys whose every write since some version has been seen.
	counted map[string]bool
	// catchingUp is true from a resume until the reader is up to date. It may then miss versions, and be told what it knows.
	catchingUp bool
}

func newReplica(exact func(string) bool) *replica {
	return &replica{state: tableState{}, versions: map[string]int{}, exact: exact, counted: map[string]bool{}}
}

func (r *replica) put(key string, value json.RawMessage, delta bool) error {
	fields := map[string]any{}
	if _, held := r.state[key]; delta && !held {
		return fmt.Errorf("key %s began with the delta %s", key, value)
	} else if delta {
		_ = json.Unmarshal([]byte(r.state[key]), &fields) // the rows are flat, and keep their fields
	}
	if err := json.Unmarshal(value, &fields); err != nil {
		return err
	}
	version, _ := fields["v"].(float64)
	last := r.versions[key]
	switch {
	case fields["aborted"] != nil:
		return fmt.Errorf("key %s shows an aborted write", key)
	case int(version) < last:
		return fmt.Errorf("key %s went back from version %d to %v", key, last, version)
	case r.isOwedAll(key) && int(version) != last+1:
		return fmt.Errorf("key %s went from version %d to %v", key, last, version)
	}
	r.state[key], r.versions[key], r.counted[key] = canonical(fields), int(version), true
	return nil
}

func (r *replica) isOwedAll(key string) bool {
	return !r.catchingUp && r.counted[key] && r.exact != nil && r.exact(key)
}

// caughtUp counts on from the rows that are there. The others may have come and gone unseen.
func (r *replica) caughtUp() {
	r.catchingUp = false
	maps.DeleteFunc(r.counted, func(key string, _ bool) bool { return r.state[key] == "" })
}

func (r *replica) remove(key string) {
	if _, held := r.state[key]; held && r.isOwedAll(key) {
		r.versions[key]++
	}
	delete(r.state, key)
}

func (r *replica) differs(want tableState) error {
	if maps.Equal(r.state, want) {
		return nil
	}
	for key := range maps.Keys(want) {
		if r.state[key] != want[key] {
			return fmt.Errorf("key %s is %q, not %s", key, r.state[key], want[key])
		}
	}
	return fmt.Errorf("it has %d rows, not %d", len(r.state), len(want))
}
