package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/wire/records"
)

func TestEveryClientSharesAQueueWithItsDefaultSettings(t *testing.T) {
	eachGroupClient(t, suite.Clients(client.Any), func(t *testing.T, s *harness.Scenario, c groupClient) {
		const settings = "lanes: 6, type: "
		q := newQueue(t, s, settings+"shared")
		q.put("0")
		var members []*client.Consumer
		for _, through := range []groupUser{q.one, q.two} {
			members = append(members, c.Consumer(t, client.ConsumerConfig{
				Conn: through.proxy.Conn(), Group: q.group, Topics: []string{q.topic}, Protocol: c.protocol, FromLatest: true,
			}))
		}
		read := func() []client.Record { return slices.Concat(members[0].Records(), members[1].Records()) }
		seen := func(want []string) bool {
			got := client.Values(read())
			return !slices.ContainsFunc(want, func(value string) bool { return !slices.Contains(got, value) })
		}
		q.Until("each to have its lanes", func() bool { return len(members[0].Assignment()) == 3 && len(members[1].Assignment()) == 3 })
		q.put(numbersFrom(1, 20)...)
		q.Until("every record", func() bool { return seen(numbersFrom(0, 21)) })
		q.one.awaitFigures(s, queueFigures{})
		if len(members[0].Records()) == 0 || len(members[1].Records()) == 0 {
			t.Errorf("one partition was not shared: %d and %d records", len(members[0].Records()), len(members[1].Records()))
		}

		for _, p := range []*harness.Proxy{q.one.proxy, q.two.proxy} {
			p.Configure(fmt.Sprintf("subscriptions: [{group: mailers-$ID, source: jobs-$ID, %s}]", settings+"Key-Shared"))
			p.HTTP(http.MethodPost, "/v1/reload", "")
		}
		q.one.awaitDispatcher(s)
		q.put("a=a1", "a=a2", "b=b1", "b=b2")
		q.Until("the second of each key", func() bool {
			// What has been read by now must have been preceded by its key's first.
			second := seen([]string{"a2", "b2"})
			if second && !seen([]string{"a1", "b1"}) {
				t.Fatalf("the members read %v", client.Values(read()))
			}
			return second
		})
		q.two.awaitFigures(s, queueFigures{})
	})
}

func TestANackedRecordBacksOffAndEndsAsADeadLetterWithAllThatItHad(t *testing.T) {
	const backoff = 400 * time.Millisecond
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 2, max_retries: 2, backoff: 400ms")
	stamp := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
	own := []kgo.RecordHeader{{Key: "trace", Value: []byte("t1")}, {Key: "none"}}
	harness.Must(t, q.direct.ProduceSync(q.Context(), &kgo.Record{Topic: q.source, Key: []byte("k"), Value: []byte("job"), Headers: own, Timestamp: stamp}).FirstErr())
	w := q.worker(q.two)
	var nacked time.Time
	for attempt := 1; attempt <= 3; attempt++ {
		record := q.expect(w, fmt.Sprint("job#", attempt))
		if attempt > 1 && time.Since(nacked) < backoff<<(attempt-2) {
			t.Errorf("attempt %d came after %v", attempt, time.Since(nacked))
		}
		want := append(slices.Clone(own), kgo.RecordHeader{Key: "penstock-id", Value: []byte(q.source + ":0:0")})
		if diff := cmp.Diff(want, record.Headers[:3]); diff != "" || string(record.Key) != "k" || !record.Timestamp.Equal(stamp) {
			t.Errorf("the record has the key %q, the time %v and the headers %s", record.Key, record.Timestamp, diff)
		}
		nacked = time.Now()
		harness.Must(t, w.answer(q.Context(), record, "nack: smtp is down"))
		// At once, a plain commit overwrites the nack in Kafka.
		harness.Must(t, w.answer(q.Context(), record, ""))
	}
	q.put("good", "bad")
	q.expect(w, "good#1")
	q.answer(w, "bad#1", "reject")
	q.one.expectFigures(queueFigures{DeadLetters: 2})

	letters := q.ReadAll(q.topic+".dlq", client.ReadCommitted)
	want := []client.Header{
		{Key: "trace", Value: "t1"}, {Key: "none"}, {Key: "penstock-id", Value: q.source + ":0:0"}, {Key: "penstock-attempt", Value: "3"},
		{Key: "__dlq.errors.topic", Value: q.source}, {Key: "__dlq.errors.partition", Value: "0"}, {Key: "__dlq.errors.offset", Value: "0"},
		{Key: "__dlq.errors.group", Value: q.group}, {Key: "__dlq.errors.delivery.count", Value: "3"}, {Key: "__dlq.errors.message", Value: "smtp is down"},
	}
	if diff := cmp.Diff(want, letters[0].Headers); diff != "" {
		t.Errorf("the dead letter's headers (-want +got):\n%s", diff)
	}
	q.Until("the metrics", func() bool { return q.two.proxy.Metric("penstock_queue_dead_letters") == 2 })

	run := func(prints string, args ...string) {
		t.Helper()
		if out := q.two.proxy.Penstock(append([]string{"dead-letters", args[0], q.group}, args[1:]...)...); out.Code != 0 || !strings.Contains(out.Stdout, prints) {
			t.Fatalf("dead-letters %v: got %+v, want %q", args, out, prints)
		}
	}
	run("smtp is down", "list")
	run("REDRIVEN\n1\n", "redrive", q.one.deadLetters()[1].ID)
	expectMessages(t, q.one.deadLetters(), "job#3")
	q.answer(w, "bad#1", "reject:still bad")
	run("REDRIVEN\n2\n", "redrive")
	q.answer(w, "job#1", "")
	q.answer(w, "bad#1", "reject")
	run("PURGED\n1\n", "purge")
	expectMessages(t, q.one.deadLetters(), "")
	q.one.expectFigures(queueFigures{})
	if got := client.Values(q.ReadAll(q.source, client.ReadUncommitted)); len(got) != 3 {
		t.Errorf("a redrive wrote to the source, which has %v", got)
	}

	q.Until("the finished records to be trimmed", func() bool {
		return len(q.ReadAll(q.topic, client.ReadCommitted))+len(q.ReadAll(q.topic+".dlq", client.ReadCommitted)) == 0
	})
}

func TestATimestampInMicrosecondsIsKeptInEveryCopy(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 1, max_retries: 1, backoff: 10ms")
	const micros, want = 1_700_000_000_000_000, "55840-11-08T22:13:20.000Z"
	// franz-go's own codec overflows on such a time.
	batch, _ := records.Append(nil, kmsg.RecordBatch{ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}, []*kgo.Record{{Value: []byte("job"), Timestamp: time.UnixMilli(micros)}}, 1<<20)
	_, err := q.Admin.AlterTopicConfigs(q.Context(), []kadm.AlterConfig{{Name: "message.timestamp.after.max.ms", Value: new("9223372036854775807")}}, q.source)
	harness.Must(t, err)
	q.Eventually("the source to take it", func() error {
		reply, err := (&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: q.source, TopicID: q.TopicID(q.source), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
		}}}).RequestWith(q.Context(), q.direct)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
	})
	for range 2 {
		taken := q.one.take(1, "")
		if q.one.settle("nack", taken...); taken[0].Timestamp != want {
			t.Errorf("attempt %d has the time %s", taken[0].Attempt, taken[0].Timestamp)
		}
	}
	q.one.awaitFigures(q.Scenario, queueFigures{DeadLetters: 1})
	if letter := q.one.deadLetters()[0]; letter.Timestamp != want {
		t.Errorf("the dead letter has the time %s", letter.Timestamp)
	}
	q.one.post("/dead-letters/redrive", "")
	q.expect(q.worker(q.one), "job#1")
	latest, err := q.Admin.ListMaxTimestampOffsets(q.Context(), q.topic)
	if got := latest[q.topic][0].Timestamp; err != nil || got != micros {
		t.Errorf("the delivery has the time %d (%v)", got, err)
	}
}

func TestOnlyALoneFailureCostsAnAttempt(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 2, max_retries: 1, backoff: 10ms, ack_timeout: 4s")
	q.put("a", "b")
	leaver := q.worker(q.one)
	q.answer(leaver, "a#1", "")
	q.expect(leaver, "b#1")
	leaver.Close()
	q.put("c")
	q.one.awaitFigures(q.Scenario, queueFigures{Backlog: 1, Retrying: 1})

	// It holds both, and falls silent. Each then comes alone, and only that costs.
	w := q.worker(q.two)
	q.expect(w, "b#1")
	q.expect(w, "c#1")
	q.answer(w, "b#1", "")
	q.expect(w, "c#1")
	q.expect(w, "c#2")
	q.one.awaitFigures(q.Scenario, queueFigures{DeadLetters: 1})
	if letter := q.one.deadLetters()[0]; letter.Reason != "it was not acknowledged within 4s" || letter.Attempt != 2 {
		t.Errorf("the dead letter is %+v", letter)
	}
}

func TestAStuckKeyHoldsUpNoOtherThroughARestart(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: key_shared, lanes: 2, backoff: 10ms")
	var values []string
	for i := range 40 {
		values = append(values, fmt.Sprint("stuck=", i))
	}
	q.put(append(values, "free=x", "free=y")...)
	first := q.one.take(2, "")
	expectMessages(t, first, "0#1 x#1")
	q.two.settle("ack", first[1])
	expectMessages(t, q.two.take(1, `,"ack_later":false`), "y#1")
	q.one.expectFigures(queueFigures{Backlog: 39, InFlight: 1})
	q.one.expectOffsets("1/42+41")

	q.two.proxy.Stop()
	q.one.proxy.Stop()
	q.one.proxy.Start()
	q.one.settle("nack", first[0])
	w := q.worker(q.one)
	q.answer(w, "0#2", "")
	for i := 1; i < 40; i++ {
		q.answer(w, fmt.Sprint(i, "#1"), "")
	}
	q.one.expectFigures(queueFigures{})
}

func TestAQueueIsConsumedOverHTTPThroughAnyProxy(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 2, max_retries: 1, backoff: 10ms, ack_timeout: 8s")
	q.one.refused(http.MethodPost, "/consume", `{"max_messages":101}`, http.StatusBadRequest, "use 1 to 100")
	q.one.refused(http.MethodPost, "/consume", `{"timeout":5}`, http.StatusBadRequest, "must be a string")
	q.one.refused(http.MethodPost, "/skip", "", http.StatusConflict, "is a queue")
	expectMessages(t, q.one.consume(`{"timeout":"100ms"}`), "")

	q.put(numbersFrom(0, 104)...)
	batch := q.one.consume(`{"timeout":"60s"}`)
	if len(batch) != 100 || batch[7].Encoding != "json" || batch[7].Offset != 7 {
		t.Fatalf("the default batch is %s", spell(batch))
	}
	slices.Reverse(batch)
	q.two.settle("ack", batch[3:]...)
	q.two.settle("nack", batch[0])
	q.one.settle("reject", batch[1])
	q.two.settle("ack", batch[2])
	q.one.expectFigures(queueFigures{Backlog: 4, Retrying: 1, DeadLetters: 1})
	expectMessages(t, q.two.consume(`{"timeout":"1s","ack_later":false}`), "99#2 100#1 101#1 102#1 103#1")
	if expired := q.one.settle("extend", batch[0], httpMessage{ID: "nonsense"}); len(expired) != 2 {
		t.Errorf("of two ids that name nothing, %v had expired", expired)
	}

	letter := q.one.take(1, `,"dead_letters":true`)
	q.two.settle("nack", letter...)
	if letter = q.two.take(1, `,"dead_letters":true`); letter[0].Headers["__dlq.errors.offset"] != "98" {
		t.Errorf("the dead letter is %+v", letter[0])
	}
	q.one.settle("ack", letter...)
	q.one.expectFigures(queueFigures{})

	large := strings.Repeat("x", 400_000)
	q.put(large)
	q.put(large)
	q.put(large)
	if full := q.one.consume(`{"timeout":"60s","ack_later":false}`); len(full) != 2 {
		t.Errorf("a batch of large records has %d", len(full))
	}
	q.one.take(1, `,"ack_later":false`)

	// One job is kept alive, while another that was taken later runs out of time.
	q.put("long", "forgotten")
	long, forgotten := q.one.take(1, ""), q.one.take(1, "")
	var again []httpMessage
	q.Until("the forgotten job", func() bool {
		if expired := q.two.settle("extend", long...); len(expired) > 0 {
			t.Fatal("the long job expired")
		}
		again = q.one.consume(`{"timeout":"500ms"}`)
		return len(again) > 0
	})
	expectMessages(t, again, "forgotten#2")
	q.one.expectFigures(queueFigures{InFlight: 2})
	if expired := q.one.settle("ack", forgotten[0], long[0]); !slices.Equal(expired, []string{forgotten[0].ID}) {
		t.Errorf("of a late acknowledgement and a timely one, %v had expired", expired)
	}
	q.one.expectFigures(queueFigures{InFlight: 1})

	// A Kafka consumer gets what a consumer over HTTP gives up.
	q.put("shared")
	q.two.settle("ack", again...)
	q.two.settle("nack", q.one.take(1, "")...)
	q.answer(q.worker(q.two), "shared#2", "")
	q.one.expectFigures(queueFigures{})
}

func TestAQueueIsCreatedPausedReplayedAndDeletedAtRunTime(t *testing.T) {
	s := suite.Begin(t)
	source, writer := s.Topic("jobs", 1), s.Franz(s.Direct)
	one, two := groupUser{t, s.StartProxy(""), s.Name("late")}, groupUser{t, s.StartProxy(""), s.Name("late")}
	put(t, s, writer, source, 0, "before")
	definition := func(more string) string {
		return fmt.Sprintf(`{"type":"shared","source":%q,"lanes":2%s}`, source, more)
	}
	one.refused(http.MethodPut, "", definition(`,"max_retries":51`), http.StatusBadRequest, "max_retries: use 0 to 50")
	one.refused(http.MethodPut, "", definition(fmt.Sprintf(`,"queue_topic":%q`, s.Topic("taken", 2))), http.StatusConflict, "exists already")
	one.call(http.MethodPut, "", definition(""), nil)
	put(t, s, writer, source, 0, "after")
	one.awaitDispatcher(s)
	two.awaitDispatcher(s)
	expectMessages(t, two.take(1, `,"ack_later":false`), "after#1")
	two.refused(http.MethodPut, "", strings.Replace(definition(""), ":2", ":3", 1), http.StatusConflict, "these cannot change")

	franz, topic := suite.Client(t, client.FranzGo), source+"."+one.group
	astray := franz.Consumer(t, client.ConsumerConfig{Conn: two.proxy.Conn(), Group: one.group, Topics: []string{source}})
	_ = astray.AwaitError(kerr.PolicyViolation.Code)
	astray.Kill()
	two.proxy.AwaitLog(`"queue_topic": "` + topic + `"`)
	if err := franz.Producer(t, client.ProducerConfig{Conn: two.proxy.Conn()}).Send(client.Record{Topic: topic}).Err; err == nil || err.Code != kerr.PolicyViolation.Code {
		t.Errorf("a write to the queue topic got %v", err)
	}

	one.post("/pause", "")
	two.refused(http.MethodPost, "/reset", `{"strategy":"to-offset","value":3}`, http.StatusBadRequest, "valid range is 0 to 2")
	two.post("/reset", `{"strategy":"shift-by","value":-2}`)
	one.awaitDispatcher(s)
	expectMessages(t, one.consume(`{"timeout":"500ms"}`), "")
	one.expectFigures(queueFigures{Backlog: 2})
	two.post("/resume", "")
	expectMessages(t, one.take(2, ""), "before#1 after#1")

	one.refused(http.MethodDelete, "", "", http.StatusConflict, "2 records in flight")
	one.call(http.MethodDelete, "?discard=true", "", nil)
	two.refused(http.MethodGet, "", "", http.StatusNotFound, "there is no group")
	s.Until("the queue's topics to go", func() bool {
		topics, err := s.Admin.ListTopics(s.Context())
		return err == nil && !slices.ContainsFunc(topics.Names(), func(name string) bool { return strings.Contains(name, topic) })
	})
	two.call(http.MethodPut, "", definition(`,"start":"earliest"`), nil)
	two.awaitDispatcher(s)
	expectMessages(t, two.take(2, ""), "before#1 after#1")
}

func TestAProxyThatLacksAQueueTakesNoCommitAndGivesNoOffset(t *testing.T) {
	q := newQueue(t, suite.Begin(t), "type: shared, lanes: 1")
	lacking := q.StartProxy("")
	q.Until("it to hear of its peers", func() bool { return lacking.Metric("penstock_control_policies_differ") == 1 })
	wire := q.Dial(lacking.Addr)
	fetched, _ := wire.Ask(&kmsg.OffsetFetchRequest{Version: 5, Group: q.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: q.topic, Partitions: []int32{0}}}})
	committed, _ := wire.Ask(&kmsg.OffsetCommitRequest{Version: 7, Group: q.group, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: q.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1, Metadata: new("nack")}},
	}}})
	for _, code := range []int16{fetched.(*kmsg.OffsetFetchResponse).ErrorCode, committed.(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode} {
		if code != kerr.CoordinatorLoadInProgress.Code {
			t.Errorf("got %v, want COORDINATOR_LOAD_IN_PROGRESS", kerr.ErrorForCode(code))
		}
	}
}
