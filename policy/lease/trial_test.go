package lease

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/proxy"
)

func TestATrialLogsAndCountsWhatEachModeWouldRefuse(t *testing.T) {
	for why, rule := range map[string]ruleConfig{"held": {}, "waiting": {Mode: "wait"}, "fenced": {Mode: "fence"}} {
		t.Run(why, func(t *testing.T) {
			r := newRig(t, short)
			rule.Enforce = new(false)
			a, b := r.pair(rule)
			ann, bob := a.idempotent("ann"), b.plain("bob")
			bob.version = 13
			ann.write(at(0, "a1"), accepted)
			if !b.awaitLeases("ann:held")[0].Trial {
				t.Error("the lease is not listed as a trial")
			}
			bob.write(at(0, "b"), accepted)
			judge, loser, holder := b, "bob", "ann"
			if why == "fenced" {
				judge, loser, holder = a, "ann", "bob"
				a.awaitLeases("bob:held")
			}
			ann.write(at(1, "a2"), accepted)
			judge.awaitLogLine("write would be refused", "producer", loser, "holder", holder, "reason", why)
			if a.metric("unenforced_total")+b.metric("unenforced_total") != 1 || judge.metric("refusals_total")+a.metric("grants_total") != 0 {
				t.Error("want one unenforced refusal, and no real refusal or grant")
			}
			r.expectLog(ledger, 0, "a1", "b", "a2")
		})
	}
}

func TestATrialChangesNoByteAndNeedsNoControlLog(t *testing.T) {
	r := newRig(t, long)
	a := r.ruled(ruleConfig{Enforce: new(false), RequireIdempotence: true})
	a.Cut()
	arrived := make(chan []byte, 1)
	r.kafka.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		if produce, _ := request.(*kmsg.ProduceRequest); produce.Topics[0].Topic == ledger {
			arrived <- produce.AppendTo(nil)
		}
		return nil, nil, false
	})
	for _, p := range []*producer{a.idempotent("ann"), a.plain("bob")} {
		request := p.request(at(0, p.name))
		p.transmit(p.frame(request))
		p.expect(accepted)
		if !bytes.Equal(<-arrived, request.AppendTo(nil)) {
			t.Errorf("%s's request was changed", p.name)
		}
	}
	a.awaitLogLine("write would be refused", "producer", "bob", "reason", "idempotence")
}

func TestATrialLetsAFirstWriteStream(t *testing.T) {
	r := newRig(t, long)
	a := startNode(t, r.kafka, r.config(ruleConfig{Enforce: new(false)}))
	inspector := &probe{Interceptor: a.admission(), next: make(chan func(proxy.Handler, *proxy.Request), 1)}
	a.address = a.Serve(inspector)
	streams := make(chan bool, 1)
	inspector.next <- func(h proxy.Handler, r *proxy.Request) { streams <- !r.Complete() && h.Request(r) == proxy.Forward }
	ann := a.plain("ann")
	frame := ann.frame(ann.request(at(0, strings.Repeat("x", 900_000))))
	ann.transmit(frame[:len(frame)/2])
	testkit.Eventually(t, "the begun request to be offered", func() bool { return len(streams) > 0 })
	if !<-streams {
		t.Error("the request was held")
	}
	ann.transmit(frame[len(frame)/2:])
	ann.expect(accepted)
	a.awaitLeases("ann:held")
}

func TestATrialLeaseNeedsAnAcceptedWriteAndBindsNobody(t *testing.T) {
	r := newRig(t, long)
	a := r.ruled(ruleConfig{Enforce: new(false)})
	a.plain("ann").write(batch{ledger, 9, 0, "x"}, kerr.UnknownTopicOrPartition.Code)
	silent := a.plain("bob")
	silent.acks = 0
	testkit.Eventually(t, "an acks=0 producer to be seen", func() bool {
		silent.send(at(0, "b"))
		leases, _ := a.List()
		return len(leases) > 0
	})
	silent.acks = -1
	silent.write(at(0, "b"), accepted)
	a.awaitLeases("bob:held")
	a.reload(r.config(ruleConfig{}))
	a.plain("cyd").write(at(0, "c"), accepted)
	a.awaitLeases("cyd:held")
}

func TestATrialKnowsAProducerByItsOwnIDAndNotByAStamp(t *testing.T) {
	tried := ruleConfig{Topic: open, Enforce: new(false)}
	t.Run("beside a fenced topic", func(t *testing.T) {
		a := newRig(t, long).node()
		a.reload(ruleList{tried, {Topic: ledger}})
		ann := a.idempotent("ann")
		ann.send(batch{open, 0, 0, "x"}, at(0, "a"))
		ann.expect(accepted, accepted)
		a.awaitLogLine("trial lease granted", "holder", fmt.Sprintf("producer id %d)", ann.id))
	})
	t.Run("on a topic that was fenced", func(t *testing.T) {
		a := newRig(t, long).node()
		a.reload(ruleList{{Topic: open}})
		ann := a.idempotent("ann")
		ann.write(batch{open, 0, 0, "x"}, accepted)
		a.reload(ruleList{tried})
		ann.write(batch{open, 0, 1, "y"}, accepted)
		a.awaitLogLine("trial lease granted", "holder", fmt.Sprintf("producer id %d)", ann.id))
	})
}
