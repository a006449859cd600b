package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// saramaHandler returns an error on the job "bad". That ends its session, and it joins again without having left.
type saramaHandler struct{ done *sync.Map }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if string(message.Value) == "bad" {
			return errors.New("the job is bad")
		}
		h.done.Store(string(message.Value), true)
		session.MarkMessage(message, "")
	}
	return nil
}

func TestAJobThatMakesASaramaHandlerJoinAgainEndsAsADeadLetter(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 2, max_retries: 1, backoff: 10ms")
	q.put("before", "bad", "behind")
	group, err := sarama.NewConsumerGroup([]string{q.one.proxy.Addr}, q.group, sarama.NewConfig())
	harness.Must(t, err)
	var running sync.WaitGroup
	handler := saramaHandler{new(sync.Map)}
	ctx, stop := context.WithCancel(t.Context())
	running.Go(func() {
		for ctx.Err() == nil {
			_ = group.Consume(ctx, []string{q.topic}, handler)
		}
	})
	defer func() {
		stop()
		running.Wait()
		_ = group.Close()
	}()
	q.one.awaitFigures(q.Scenario, queueFigures{DeadLetters: 1})
	expectMessages(t, q.one.deadLetters(), "bad#2")
	if _, done := handler.done.Load("behind"); !done {
		t.Error("the job behind it was acknowledged, and never ran")
	}
}

// The job outlasts the restart, and each worker in turn breaks it off.
func TestARollingRestartCostsAJobNothing(t *testing.T) {
	const size = 5
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 8, max_retries: 0")
	start := func() *client.Consumer {
		return suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{
			Conn: q.one.proxy.Conn(), Group: q.group, Topics: []string{q.topic}, ManualCommit: true, SessionTimeout: endlessSession,
		})
	}
	var old []*client.Consumer
	for range size {
		old = append(old, start())
	}
	q.Until("each to have lanes", func() bool {
		return !slices.ContainsFunc(old, func(c *client.Consumer) bool { return len(c.Assignment()) == 0 })
	})
	q.one.awaitDispatcher(q.Scenario)
	q.put("long")
	for len(old) > 0 {
		holder := -1
		q.Eventually("a worker to get the job", func() error {
			if holder = slices.IndexFunc(old, func(c *client.Consumer) bool { return len(c.Records()) > 0 }); holder < 0 {
				return fmt.Errorf("the group is %+v", q.one.describe())
			}
			return nil
		})
		old[holder].Close()
		old = slices.Delete(old, holder, holder+1)
	}
	q.answer(q.worker(q.two), "long#1", "")
	q.one.expectFigures(queueFigures{})
}

func TestWorkersThatStartWhileNoDispatcherRunsBothWork(t *testing.T) {
	clients := slices.DeleteFunc(suite.Sample(t, client.Any), func(c client.Client) bool { return c.Name == client.Librdkafka })
	eachGroupClient(t, clients, startWithoutDispatcher)
}

func startWithoutDispatcher(t *testing.T, s *harness.Scenario, c groupClient) {
	startWorkersDuring(t, s, c, func(*queueFixture) (await, end func()) { return func() {}, func() {} })
}

// startWorkersDuring starts two workers while no dispatcher runs, and a further fault lasts.
// It leaves a job in a lane, which their commits must not acknowledge unread.
func startWorkersDuring(t *testing.T, s *harness.Scenario, c groupClient, fault func(*queueFixture) (await, end func())) {
	const settings = "type: shared, lanes: 4"
	q := newIdleQueue(t, s, "cluster: {roles: []}\n", settings)
	dispatcher := s.StartProxy(queueSection(settings))
	q.one.awaitDispatcher(s)
	q.put("left over")
	leaver := q.worker(q.one)
	q.expect(leaver, "left over#1")
	dispatcher.Stop()
	leaver.Close()
	awaitFault, endFault := fault(q)

	start := func(through groupUser) *client.Consumer {
		return c.Consumer(t, client.ConsumerConfig{Conn: through.proxy.Conn(), Group: q.group, Topics: []string{q.topic}, Protocol: c.protocol, FromLatest: true})
	}
	first := start(q.one)
	q.one.proxy.AwaitLog("its dispatcher")
	awaitFault()
	second := start(q.two)
	first.AwaitAssignment(2)
	awaitFault()
	endFault()
	q.Eventually("each to have its lanes", func() error {
		if len(first.Assignment()) != 2 || len(second.Assignment()) != 2 {
			return fmt.Errorf("they have %v and %v, and the first got %v", first.Assignment(), second.Assignment(), first.Errors())
		}
		return nil
	})
	q.two.proxy.AwaitLog("its dispatcher")
	dispatcher.Start()
	q.one.awaitDispatcher(s)
	q.put(numbersFrom(0, 7)...)
	q.Eventually("each to work", func() error {
		if len(first.Records()) == 0 || len(second.Records()) == 0 {
			return fmt.Errorf("they have read %d and %d jobs, and the first got %v", len(first.Records()), len(second.Records()), first.Errors())
		}
		return nil
	})
	q.one.awaitFigures(s, queueFigures{})
	read := client.Values(slices.Concat(first.Records(), second.Records()))
	if slices.Sort(read); !slices.Equal(slices.Compact(read), append(numbersFrom(0, 7), "left over")) {
		t.Errorf("the workers read %v and %v", client.Values(first.Records()), client.Values(second.Records()))
	}
	q.awaitSourceOffsets(8)
	if failures := slices.Concat(first.Errors(), second.Errors()); len(failures) > 0 {
		t.Errorf("the workers got %v", failures)
	}
}

func TestAToolThatAsksForOffsetsWhileNoDispatcherRunsTakesNothingFromAWorker(t *testing.T) {
	const settings = "type: shared, lanes: 1"
	q := newIdleQueue(t, suite.Begin(t), "cluster: {roles: []}\n", settings)
	dispatcher := q.StartProxy(queueSection(settings))
	q.one.awaitDispatcher(q.Scenario)
	q.put("held")
	w := q.worker(q.one)
	held := q.expect(w, "held#1")
	dispatcher.Stop()
	tool := q.Franz(q.one.proxy.Conn(), kgo.ClientID("tool"), kgo.RequestRetries(0))
	reply, err := (&kmsg.OffsetFetchRequest{Group: q.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: q.topic, Partitions: []int32{0}}}}).RequestWith(q.Context(), tool)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if !errors.Is(err, kerr.CoordinatorLoadInProgress) {
		t.Errorf("the tool got %v", err)
	}
	harness.Must(t, w.answer(q.Context(), held, ""))
	dispatcher.Start()
	q.one.awaitFigures(q.Scenario, queueFigures{})
}
