// Package audit judges one leased partition's log against what its producers saw. It does no I/O and keeps no state.
//
// It knows nothing of stamps or generations. A record's value names its producer, and a producer that has lost a lease
// never competes again, so a name stands for one tenure.
package audit

import "fmt"

// Producer is what one producer saw. A record's serial number is its index, and the order in which it was sent.
type Producer struct {
	Name       string
	Idempotent bool
	Records    []Outcome
}

// Outcome is what a producer saw of one record.
type Outcome struct {
	// Acknowledged means that the client reported success to the application.
	Acknowledged bool
	// Attempts counts the requests that carried the record, and Refusals those whose reply ruled out a write.
	Attempts, Refusals int
}

// Entry is a record in the log.
type Entry struct {
	Offset   int64
	Producer string
	Serial   int
}

// Kind is a promise that was broken.
type Kind string

// The kinds of violation.
const (
	Stale      Kind = "an old holder's record follows a new holder's first"
	Missing    Kind = "an acknowledged record is missing"
	Refused    Kind = "a record is stored though every attempt was refused"
	Unsent     Kind = "a record is stored that was never sent here"
	Duplicated Kind = "an idempotent producer's record is stored twice"
	Reordered  Kind = "an idempotent producer's records are out of order"
)

// Violation is one record that breaks a promise. A missing record's offset is -1.
type Violation struct {
	Kind Kind
	Entry
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: record %d of %s, offset %d", v.Kind, v.Serial, v.Producer, v.Offset)
}

// Report is the verdict on a partition.
type Report struct {
	// Handovers counts the producers in the log after the first.
	Handovers  int
	Violations []Violation
}

// Check takes the whole log in offset order, aborted records included.
func Check(producers []Producer, log []Entry) Report {
	type record struct {
		producer string
		serial   int
	}
	var (
		report  Report
		byName  = make(map[string]Producer)
		stored  = make(map[record]bool)
		highest = make(map[string]int)
		holder  string
	)
	flag := func(kind Kind, e Entry) { report.Violations = append(report.Violations, Violation{kind, e}) }
	for _, p := range producers {
		byName[p.Name] = p
	}
	for _, e := range log {
		p := byName[e.Producer]
		if e.Serial < 0 || e.Serial >= len(p.Records) || p.Records[e.Serial].Attempts == 0 {
			flag(Unsent, e)
			continue
		}
		if outcome := p.Records[e.Serial]; outcome.Refusals == outcome.Attempts {
			flag(Refused, e)
		}
		last, seen := highest[e.Producer]
		if !seen {
			holder = e.Producer
		} else if e.Producer != holder {
			flag(Stale, e)
		}
		if p.Idempotent && stored[record{e.Producer, e.Serial}] {
			flag(Duplicated, e)
		} else if p.Idempotent && e.Serial < last {
			flag(Reordered, e)
		}
		stored[record{e.Producer, e.Serial}], highest[e.Producer] = true, max(last, e.Serial)
	}
	for _, p := range producers {
		for serial, outcome := range p.Records {
			if outcome.Acknowledged && !stored[record{p.Name, serial}] {
				flag(Missing, Entry{Offset: -1, Producer: p.Name, Serial: serial})
			}
		}
	}
	report.Handovers = max(len(highest)-1, 0)
	return report
}
