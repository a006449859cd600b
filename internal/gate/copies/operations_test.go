package copies

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

const (
	describe = 1 << kmsg.ACLOperationDescribe
	read     = 1<<kmsg.ACLOperationRead | describe
	all      = 1<<kmsg.ACLOperationWrite | read
)

// acl gives or takes some of one principal's operations. With none, it is another principal's.
type acl struct {
	kafka.ACLPattern
	operations int32
	deny       bool
}

func (a acl) covers(topic string) bool {
	return a.Name == topic || a.Name == "*" || a.Prefixed && strings.HasPrefix(topic, a.Name)
}

// authorizer is a model of Kafka's, for one principal.
type authorizer struct {
	open bool
	acls []acl
}

func (a authorizer) operations(topic string) int32 {
	var allowed, denied int32
	covered := false
	for _, each := range a.acls {
		if !each.covers(topic) {
			continue
		}
		if covered = true; each.deny {
			denied |= each.operations
		} else {
			allowed |= each.operations
		}
	}
	if !covered && a.open {
		return all
	}
	return allowed &^ denied
}

// admits reports whether a read gets past both the proxy and the broker.
func (a authorizer) admits(l *lineage, topic string, listsACLs bool) bool {
	e := newKnownRights(l)
	for names := e.unasked([]string{topic}); len(names) > 0; names = e.unasked([]string{topic}) {
		reply := kmsg.NewPtrMetadataResponse()
		for _, name := range names {
			reply.Topics = append(reply.Topics, kmsg.MetadataResponseTopic{Topic: &name, AuthorizedOperations: a.operations(name)})
		}
		e.learn(names, reply)
	}
	e.acls = map[kafka.ACLPattern]bool{}
	for _, each := range a.acls {
		e.acls[each.ACLPattern] = listsACLs
	}
	return kafka.Permits(a.operations(topic), kmsg.ACLOperationRead) && len(e.closedSources(topic, kmsg.ACLOperationRead)) == 0
}

// shouldAdmit is the rule as the manual states it.
func (a authorizer) shouldAdmit(sources map[string][]string, topic string) bool {
	return kafka.Permits(a.operations(topic), kmsg.ACLOperationRead) && !slices.ContainsFunc(sources[topic], func(source string) bool {
		own := slices.ContainsFunc(a.acls, func(each acl) bool { return each.covers(topic) && !each.covers(source) })
		return !own && !a.shouldAdmit(sources, source)
	})
}

func TestWhatTheBrokerSaysIsEnoughToApplyTheRule(t *testing.T) {
	sources := map[string][]string{"pay.sow": {"pay"}, "pay-view": {"pay.sow"}, "joined": {"pay-view", "news"}, "pa": {"pay"}, "pay.sow.errors": {"pay"}}
	var copies []Copy
	for topic, its := range sources {
		copies = append(copies, Of([]string{topic}, its...)...)
	}
	l, random := newLineage(copies), rand.New(rand.NewPCG(13, 1))
	names := []string{"*", "p", "pa", "pay", "pay-", "pay.", "pay.sow", "pay-view", "joined", "news"}
	closedByProxy, openedByOwnACL := 0, 0
	for range 5000 {
		a := authorizer{open: random.IntN(3) > 0}
		for range random.IntN(5) {
			name := names[random.IntN(len(names))]
			a.acls = append(a.acls, acl{
				kafka.ACLPattern{Name: name, Prefixed: name != "*" && random.IntN(3) == 0}, []int32{0, describe, read, all}[random.IntN(4)], random.IntN(4) == 0,
			})
		}
		for topic := range sources {
			want := a.shouldAdmit(sources, topic)
			if got := a.admits(l, topic, true); got != want {
				t.Fatalf("under %+v, a read of %s is admitted: %v, want %v", a, topic, got, want)
			}
			if !want && a.admits(l, topic, false) {
				t.Fatalf("under %+v, a proxy that may not list ACLs leaks %s", a, topic)
			}
			if readable := a.operations(topic)&read == read; readable && !want {
				closedByProxy++
			} else if want && a.operations("pay")&read != read {
				openedByOwnACL++
			}
		}
	}
	if closedByProxy == 0 || openedByOwnACL == 0 {
		t.Errorf("the proxy closed %d copies, and their own ACLs opened %d", closedByProxy, openedByOwnACL)
	}
}

func TestSourcesFollowGlobsAndEndAtACycle(t *testing.T) {
	l := newLineage([]Copy{{"table", "orders.*"}, {"out.*", "table"}, {"orders.eu", "out.a"}, {"*", "everything"}})
	if _, listed := l.sources("out.a", everyStep); listed {
		t.Error("a glob's topics are known before they were listed")
	}
	topics := []kafka.Topic{{Name: "orders.eu"}, {Name: "orders.sow"}, {Name: "orders.us"}, {Name: "news"}}
	l.matches = matchGlobs([]setting.Pattern{"orders.*"}, topics, func(topic string) bool { return topic == "orders.sow" })
	if sources, listed := l.sources("out.a", everyStep); !listed || fmt.Sprint(slices.Sorted(slices.Values(sources))) != "[everything orders.eu orders.us table]" {
		t.Errorf("the sources are %v (listed: %v)", sources, listed)
	}
	if l.isCopy("__consumer_offsets") || l.isCopy("_penstock.control") {
		t.Error("a glob stands for an internal topic")
	}
}
