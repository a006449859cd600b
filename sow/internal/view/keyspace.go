package view

// Format is the version of what an Engine keeps in its store. A store of another is of no use.
const Format = 1

// Each key in the store begins with one of these. A side is 0 for the source, and then counts
// the joins. A part in brackets has its length before it. testdata/state1.txt is a sample.
const (
	rowsSpace       = 'r' // side, key: the key's rows
	tombstonesSpace = 'x' // side, time, partition, key
	sideSpace       = 's' // side: the tombstones' bytes, and the log starts
	agesSpace       = 'a' // time, partition, key: a row of the source, if there is a TTL
	targetsSpace    = 't' // side, [that side's key], the key of a source row that joins it
	groupsSpace     = 'g' // key: the group
	valuesSpace     = 'v' // [group's key], tally, sort key: how often MIN or MAX has the value, and the value
	publishedSpace  = 'p' // key: the digest of the view's row, and its key's schema
	dirtySpace      = 'd' // key: the reason
)
