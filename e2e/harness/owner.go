package harness

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/internal/chaos"
)

// Owner waits until one of the proxies says that it runs a job, named as in /v1/status.
func (s *Scenario) Owner(job string, proxies ...*Proxy) (owner *Proxy) {
	s.t.Helper()
	s.Eventually("an owner of "+job, func() error {
		var status struct {
			Jobs []struct {
				Name  string
				Local bool
			}
		}
		for _, p := range proxies {
			status.Jobs = nil
			if err := p.GetJSON("/v1/status", &status); err != nil {
				return err
			}
			for _, j := range status.Jobs {
				if j.Local && j.Name == job {
					owner = p
					return nil
				}
			}
		}
		return fmt.Errorf("the last proxy lists %+v", status.Jobs)
	})
	return owner
}

// NewRelay returns a relay, and the section of a config that sends all of a proxy's traffic through it.
func (s *Scenario) NewRelay() (_ *chaos.Relay, upstream string) {
	s.t.Helper()
	relay := chaos.NewRelay(s.t.Context())
	fronts, err := relay.Mask(strings.Split(s.Direct.Bootstrap, ",")...)
	Must(s.t, err)
	return relay, fmt.Sprintf("upstream: {brokers: [%s]}\n", strings.Join(fronts, ", "))
}

// LateWrite is a Produce request of a job's owner, which a relay keeps from the broker.
type LateWrite struct {
	Owner *Proxy

	s          *Scenario
	job, topic string
	others     []*Proxy
	trap       *chaos.Trap
}

// HoldWrite waits until the relay has caught a write to a topic that only the job writes.
func (s *Scenario) HoldWrite(relay *chaos.Relay, job, topic string, proxies ...*Proxy) *LateWrite {
	s.t.Helper()
	topics, err := s.Admin.ListTopics(s.Context(), topic)
	Must(s.t, errors.Join(err, topics.Error()))
	w := &LateWrite{s: s, job: job, topic: topic, trap: relay.TrapTopic(topic, topics[topic].ID, chaos.Write)}
	s.Until("a write to "+topic, w.trap.Triggered)
	w.Owner = s.Owner(job, proxies...)
	w.others = slices.DeleteFunc(slices.Clone(proxies), func(p *Proxy) bool { return p == w.Owner })
	return w
}

// Deliver waits until another proxy has the job and has written a record to the topic, and then until the broker has
// answered the old owner's write. The job must have input meanwhile.
func (w *LateWrite) Deliver() {
	s := w.s
	s.t.Helper()
	s.Owner(w.job, w.others...)
	s.AwaitNewRecord(w.topic)
	w.trap.Release()
	s.Until("the broker to answer the late write", w.trap.Answered)
}

// AwaitNewRecord waits for a committed record beyond the topic's present end.
func (s *Scenario) AwaitNewRecord(topic string) {
	s.t.Helper()
	var ends kadm.ListedOffsets
	s.Eventually("the end of "+topic, func() (err error) {
		ends, err = s.Admin.ListEndOffsets(s.Context(), topic)
		return errors.Join(err, ends.Error())
	})
	reader := s.Franz(s.Direct, kgo.ConsumePartitions(ends.KOffsets()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer reader.Close()
	if err := reader.PollRecords(s.Context(), 1).Err(); err != nil {
		s.t.Fatalf("waited for a new record in %s: %v", topic, err)
	}
}

// FreezeOwner freezes a job's owner with a write to the topic in flight, lets that arrive after its successor's, and
// then thaws it. The proxies must reach the brokers through the relay.
func (s *Scenario) FreezeOwner(relay *chaos.Relay, job, topic string, proxies ...*Proxy) (thawed *Proxy) {
	s.t.Helper()
	w := s.HoldWrite(relay, job, topic, proxies...)
	w.Owner.Signal(syscall.SIGSTOP)
	defer w.Owner.Signal(syscall.SIGCONT)
	w.Deliver()
	return w.Owner
}
