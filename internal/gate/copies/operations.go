package copies

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// knownRights is what a broker has said about one principal, and what follows from it. It does no I/O.
//
// No request tells a client why it has a right. But a broker also reports the rights to a topic
// that does not exist, and a name can be made up that has only the ACLs that a copy shares with
// its source. Where the rights to the copy differ from those, the copy has an ACL of its own.
type knownRights struct {
	*lineage
	// operations has the broker's bit field for each name that it was asked about.
	operations map[string]int32
	// acls finds the ACLs of a copy's own that give just the same rights, such as All. It is
	// empty until it is needed, and if the proxy may not list ACLs.
	acls map[kafka.ACLPattern]bool
}

func newKnownRights(l *lineage) *knownRights {
	return &knownRights{lineage: l, operations: map[string]int32{}}
}

// probeName begins as both names do, and goes on as no topic's can, so that no longer prefix covers it.
func probeName(topic, source string) string {
	return topic[:sharedLength(topic, source)] + "~penstock-rights-probe"
}

func sharedLength(a, b string) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

func (e *knownRights) reads(topic string) bool {
	return kafka.Permits(e.operations[topic], kmsg.ACLOperationRead)
}

// unasked lists the names to ask the broker about next. A principal that may read all the sources
// is asked about nothing else, since a broker logs each denial.
func (e *knownRights) unasked(copies []string) []string {
	names := map[string]bool{}
	for _, topic := range copies {
		sources, _ := e.sources(topic, everyStep)
		closed := false
		for _, source := range sources {
			_, asked := e.operations[source]
			names[source], closed = true, closed || asked && !e.reads(source)
		}
		if closed {
			e.addProbes(topic, names)
		}
	}
	maps.DeleteFunc(names, func(name string, _ bool) bool {
		_, asked := e.operations[name]
		return asked
	})
	return slices.Sorted(maps.Keys(names))
}

// addProbes adds the names that inherits looks at.
func (l *lineage) addProbes(topic string, names map[string]bool) {
	l.sources(topic, func(holder, source string) bool {
		names[holder], names[probeName(holder, source)] = true, true
		return true
	})
}

// learn takes the reply to a question about the names. One that it leaves out gives no rights.
func (e *knownRights) learn(names []string, reply kmsg.Response) {
	found := kafka.EachTopicsRights(reply)
	for _, name := range names {
		e.operations[name] = found[name]
	}
}

// inherits reports that the principal may read a copy through no ACL of the copy's own.
func (e *knownRights) inherits(topic, source string) bool {
	return e.reads(topic) && e.operations[topic] == e.operations[probeName(topic, source)] && !e.hasOwnACL(topic, source)
}

// hasOwnACL reports whether some ACL covers a topic and not the other.
func (e *knownRights) hasOwnACL(topic, other string) bool {
	for length := sharedLength(topic, other) + 1; length <= len(topic); length++ {
		if e.acls[kafka.ACLPattern{Name: topic[:length], Prefixed: true}] {
			return true
		}
	}
	return e.acls[kafka.ACLPattern{Name: topic}]
}

// closedSources lists the sources that keep the principal from an operation on a copy.
func (e *knownRights) closedSources(topic string, operation kmsg.ACLOperation) []string {
	sources, _ := e.sources(topic, e.inherits)
	return slices.DeleteFunc(sources, func(source string) bool {
		return e.reads(source) || kafka.Permits(e.operations[source], operation)
	})
}
