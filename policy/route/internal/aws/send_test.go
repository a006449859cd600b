package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"penstock/internal/testkit/fakeaws"
)

type (
	call  = fakeaws.Call
	fault = fakeaws.Fault
)

// sink has the codes with which one service reports each kind of failure.
type sink struct {
	name, destination, action           string
	throttled, invalid, missing, denied string
}

func eachSink(t *testing.T, test func(*testing.T, sink)) {
	for _, s := range []sink{
		{"sqs:ann", "sqs: {queue: ann}", "SendMessageBatch", "RequestThrottled", "InvalidParameterValue", "QueueDoesNotExist", "AccessDenied"},
		{"sns:orders", "sns: " + topicARN, "PublishBatch", "Throttled", "InvalidParameter", "NotFound", "AuthorizationError"},
		{"kinesis:ann", "kinesis: ann", "PutRecords", "ProvisionedThroughputExceededException", "ValidationException", "ResourceNotFoundException", "AccessDeniedException"},
		{"eventbridge:ann", events + ", buses: [ann]}", "PutEvents", "ThrottlingException", "InvalidArgument", "ResourceNotFoundException", "AccessDeniedException"},
	} {
		t.Run(s.action, func(t *testing.T) { test(t, s) })
	}
}

func failEntries(f fault, picks func(body string) bool) fakeaws.Script {
	return func(c *call) *fault {
		for _, entry := range c.Entries {
			if picks(entry.Body) {
				entry.Fail(f)
			}
		}
		return nil
	}
}

func isNumber(n int) func(string) bool {
	return func(body string) bool { return strings.HasSuffix(body, fmt.Sprintf(":%d}", n)) }
}

func expectAcceptedOnce(t *testing.T, server *fakeaws.Server, want []string) {
	t.Helper()
	var got []string
	for _, entry := range server.Accepted() {
		got = append(got, entry.Body)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("accepted %v, want %v", got, want)
	}
}

func TestCallsAreAsFullAsTheServiceAllows(t *testing.T) {
	sized := func(sizes ...int) (values []string) {
		for _, size := range sizes {
			values = append(values, `{"v":"`+strings.Repeat("x", size-8)+`"}`)
		}
		return values
	}
	const digestLength, eventFields = 64, len("shop" + "order")
	for _, c := range []struct {
		destination string
		values      []string
		want        []int
	}{
		{"sqs: q", numbered(21, 1), []int{10, 10, 1}},
		{"sqs: {queue: q, group_id: tenant}", numbered(11, 1), []int{10, 1}},
		{"sqs: {queue: q.fifo, group_id: {expr: /g}}", numbered(9, 4), []int{4, 4, 1}},
		{"sqs: q", sized(1<<19, 1<<19, 1<<19, 1<<19+1), []int{2, 1, 1}},
		{"sns: " + topicARN, numbered(11, 1), []int{10, 1}},
		{"sns: " + topicARN, sized(1<<17, 1<<17, 1<<17, 1<<17+1), []int{2, 1, 1}},
		{"sns: {phone_number: '+15555550100'}", numbered(2, 1), []int{1, 1}},
		{"kinesis: s", numbered(501, 1), []int{500, 1}},
		{"kinesis: s", sized(append(slices.Repeat([]int{1<<20 - digestLength}, 10), 8)...), []int{10, 1}},
		{events + "}", numbered(11, 1), []int{10, 1}},
		{events + "}", sized(1<<19-eventFields, 1<<19-eventFields-1, 1<<19-eventFields, 1<<19-eventFields), []int{2, 1, 1}},
	} {
		client, server := start(t, Config{ParallelRequests: 1, Timeout: time.Minute}, nil)
		messages := messagesOf(t, c.destination, c.values...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, strings.Repeat("s", len(c.values)))
		var got []int
		for _, call := range server.Calls("SendMessageBatch", "PublishBatch", "Publish", "PutRecords", "PutEvents") {
			got = append(got, len(call.Entries))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s made calls of %v, want %v", c.destination, got, c.want)
		}
	}
}

func TestOnlyTheFailedEntriesOfACallAreSentAgain(t *testing.T) {
	eachSink(t, func(t *testing.T, s sink) {
		for _, f := range []fault{{Status: 400, Code: s.throttled}, {Status: 500, Code: "InternalFailure"}, {Status: 500, Code: "Novel"}} {
			failures, values := 0, numbered(5, 1)
			client, server := start(t, Config{}, failEntries(f, func(body string) bool {
				if isNumber(2)(body) {
					failures++
					return failures <= 3
				}
				return false
			}))
			messages := messagesOf(t, s.destination, values...)
			client.Send(t.Context(), messages)
			expectOutcomes(t, messages, "sssss")
			expectAcceptedOnce(t, server, values)
		}
	})
}

func TestARefusedEntryIsItsRecordsFault(t *testing.T) {
	eachSink(t, func(t *testing.T, s sink) {
		values := numbered(5, 1)
		client, server := start(t, Config{}, failEntries(fault{Status: 400, Code: s.invalid, Message: "no good"}, isNumber(2)))
		messages := messagesOf(t, s.destination, values...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "ssFss")
		expectError(t, "the entry", messages[2].Err, s.name+": "+s.invalid+": no good")

		server.Follow(nil)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "sssss")
		expectAcceptedOnce(t, server, values)
	})
}

func TestACallThatIsRefusedWholeIsNarrowedToItsBadEntries(t *testing.T) {
	eachSink(t, func(t *testing.T, s sink) {
		for _, f := range []fault{{Status: 400, Code: s.invalid}, {Status: 413}} {
			values := numbered(10, 1)
			client, server := start(t, Config{}, func(c *call) *fault {
				if slices.ContainsFunc(c.Entries, func(e *fakeaws.Entry) bool { return e.Body == values[3] || e.Body == values[9] }) {
					return &f
				}
				return nil
			})
			messages := messagesOf(t, s.destination, values...)
			client.Send(t.Context(), messages)
			expectOutcomes(t, messages, "sssFsssssF")
			expectAcceptedOnce(t, server, slices.Concat(values[:3], values[4:9]))
		}
	})
}

func TestASinkThatFailsAsAWholeIsDown(t *testing.T) {
	eachSink(t, func(t *testing.T, s sink) {
		for f, tries := range map[fault]int{
			{Status: 400, Code: s.throttled}: maxTries, {Status: 503}: maxTries, {Status: 429}: maxTries, {}: maxTries,
			{Status: 403, Code: s.denied}: 1, {Status: 400, Code: s.missing}: 1, {Status: 400, Code: "ExpiredToken"}: 1,
			{Status: 400, Code: "KMSDisabled"}: 1, {Status: 404}: 1, {Status: 307}: 1,
			{Status: 400, Code: s.invalid, Message: "The queue should either have ContentBasedDeduplication enabled or…"}: 1,
		} {
			client, server := start(t, Config{ParallelRequests: 1}, func(c *call) *fault {
				if c.Action == s.action {
					return &f
				}
				return nil
			})
			messages := messagesOf(t, s.destination, numbered(501, 1)...)
			inCall := messages[0].destination.callEntries
			messages = append(messages[:inCall+1], messagesOf(t, "sns: {phone_number: '+15555550100'}", "hello")...)
			client.Send(t.Context(), messages)
			expectOutcomes(t, messages, strings.Repeat("D", inCall)+"-s")
			expectError(t, fmt.Sprint(f), messages[0].Err, s.name+": ")
			if got := len(server.Calls(s.action)); got != tries {
				t.Errorf("%v was tried %d times, want %d", f, got, tries)
			}
		}
	})
}

func TestAnEntryThatIsNeverAcknowledgedIsNotCountedAsSent(t *testing.T) {
	eachSink(t, func(t *testing.T, s sink) {
		for _, f := range []fault{{}, {Status: 400, Code: s.throttled}, {Status: 400, Code: s.denied}, {Status: 400, Code: "KMS.AccessDeniedException"}} {
			client, _ := start(t, Config{}, failEntries(f, isNumber(0)))
			messages := messagesOf(t, s.destination, numbered(1, 1)...)
			client.Send(t.Context(), messages)
			expectOutcomes(t, messages, "D")
		}
	})
}

func TestASinkThatTakesAFewAtATimeIsNotDown(t *testing.T) {
	client, _ := start(t, Config{}, func(c *call) *fault {
		for _, entry := range c.Entries[1:] {
			entry.Fail(fault{Code: "ProvisionedThroughputExceededException"})
		}
		return nil
	})
	messages := messagesOf(t, "kinesis: s", numbered(4*maxTries, 1)...)
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, strings.Repeat("s", len(messages)))
}

func TestAMissingPlaceIsTheFaultOfTheRecordThatNamedIt(t *testing.T) {
	for destination, code := range map[string]string{
		"sqs: {queue: {expr: /g}, allow: [g*]}":                                "AWS.SimpleQueueService.NonExistentQueue",
		"kinesis: {stream: {expr: /g}, allow: [g*]}":                           "ResourceNotFoundException",
		events + ", buses: [{expr: /g}], allow: [g*]}":                         "ResourceNotFoundException",
		`sns: {topic: {expr: "CONCAT('` + topicARN + `', /g)"}, allow: ['*']}`: "NotFound",
	} {
		client, _ := start(t, Config{}, func(c *call) *fault {
			// PutEvents itself reports no missing bus.
			if strings.HasSuffix(c.Destination, "g1") && c.Action != "PutEvents" {
				return &fault{Status: 400, Code: code}
			}
			return nil
		})
		messages := messagesOf(t, destination, numbered(5, 3)...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "sFssF")
	}
}

func TestARecordIsNotBlamedForAConstant(t *testing.T) {
	client, server := start(t, Config{}, failEntries(fault{Code: "NotAuthorizedForSourceException"}, isNumber(0)))
	for source, want := range map[string]string{"shop": "Ds", "{expr: /g}": "Fs"} {
		messages := messagesOf(t, "eventbridge: {detail_type: order, source: "+source+"}", numbered(2, 2)...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, want)
	}
	server.Follow(func(*call) *fault { return &fault{Status: 400, Code: "ValidationException"} })
	for _, lookedUp := range []string{"sqs: q", events + ", buses: [b]}"} {
		messages := messagesOf(t, lookedUp, numbered(2, 2)...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "DD")
	}
}

func TestWhatCannotBeLookedUpIsSentOnlyIfNothingDependsOnThat(t *testing.T) {
	client, _ := start(t, Config{}, func(c *call) *fault {
		if strings.HasPrefix(c.Action, "Describe") {
			return &fault{Status: 400, Code: "AccessDeniedException"}
		}
		return nil
	})
	for destination, want := range map[string]string{
		events + ", buses: [a]}": "grant events:DescribeEventBus",
		events + ", buses: ['arn:aws:events:eu-west-1:210987654321:event-bus/a']}": "",
		"kinesis: {stream: s, partition_key: k}":                                   "grant kinesis:DescribeStreamSummary",
		"kinesis: {stream: s, partition_key: k, ordered: false}":                   "",
		"kinesis: s": "",
	} {
		messages := messagesOf(t, destination, "{}")
		client.Send(t.Context(), messages)
		if expectError(t, destination, messages[0].Err, want); messages[0].Down != (want != "") || messages[0].Sent != (want == "") {
			t.Errorf("%s has the outcome %s", destination, outcomes(messages))
		}
	}
}

func TestAStreamThatIgnoresKeysTakesOnlyRecordsThatNeedNoOrder(t *testing.T) {
	for _, stream := range []string{"s", "'arn:aws:kinesis:eu-west-1:123456789012:stream/s'", "{expr: \"'s'\"}, allow: [s]"} {
		client, server := start(t, Config{}, func(c *call) *fault {
			c.Reply = fakeaws.StreamSummary("AUTO")
			return nil
		})
		keyed := "kinesis: {stream: " + stream + ", partition_key: {expr: /g}"
		messages := messagesOf(t, keyed+"}", numbered(4, 2)...)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "DD--")
		expectError(t, stream, messages[0].Err, "distribution is AUTO")

		messages = messagesOf(t, keyed+", ordered: false}", numbered(4, 2)...)
		client.Send(t.Context(), messages)
		if expectOutcomes(t, messages, "ssss"); len(server.Calls("PutRecords")) != 1 {
			t.Errorf("%s took %d calls", stream, len(server.Calls("PutRecords")))
		}
	}
}

func TestErrorsHoldNoPhoneNumber(t *testing.T) {
	client, _ := start(t, Config{}, func(c *call) *fault {
		return &fault{Status: 400, Code: "InvalidParameter", Message: c.Destination + " is not valid"}
	})
	messages := messagesOf(t, "sns: {phone_number: '+15555550100'}", "hello")
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "F")
	expectError(t, "the text message", messages[0].Err, "sns:sms: InvalidParameter: +… is not valid")
}

func TestParallelRequestsAreReachedAndNeverPassed(t *testing.T) {
	const limit = 3
	var running, most atomic.Int32
	full := make(chan struct{})
	reached := sync.OnceFunc(func() { close(full) })
	client, _ := start(t, Config{ParallelRequests: limit}, func(c *call) *fault {
		now := running.Add(1)
		defer running.Add(-1)
		if now > limit {
			most.Store(now)
		} else if now == limit {
			reached()
		}
		select {
		case <-full:
		case <-c.Context.Done():
		}
		return nil
	})
	var senders sync.WaitGroup
	for range 4 {
		messages := messagesOf(t, "sns: "+topicARN, numbered(100, 1)...)
		senders.Go(func() {
			client.Send(t.Context(), messages)
			expectOutcomes(t, messages, strings.Repeat("s", 100))
		})
	}
	if senders.Wait(); most.Load() != 0 {
		t.Errorf("%d calls ran at once", most.Load())
	}
}

func TestSendEndsWithItsContext(t *testing.T) {
	for _, inCall := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		client, _ := start(t, Config{ParallelRequests: 1, Timeout: time.Hour}, func(c *call) *fault {
			if inCall {
				cancel()
				<-c.Context.Done()
			} else {
				time.AfterFunc(20*time.Millisecond, cancel)
			}
			return &fault{Status: 503}
		})
		client.backoff.First, client.backoff.Max = time.Hour, 8*time.Hour
		messages := messagesOf(t, "kinesis: {stream: s, partition_key: k}", numbered(2, 1)...)
		client.Send(ctx, messages)
		expectOutcomes(t, messages, "D-")
		cancel()
	}
}

func TestASinkThatNeverAnswersIsDownAfterOneTimeout(t *testing.T) {
	var calls atomic.Int32
	client, _ := start(t, Config{Timeout: 50 * time.Millisecond}, func(c *call) *fault {
		calls.Add(1)
		<-c.Context.Done()
		return &fault{}
	})
	messages := messagesOf(t, "kinesis: s", "a")
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "D")
	expectError(t, "the call", messages[0].Err, "deadline exceeded")
	if calls.Load() > 1 {
		t.Errorf("it was tried %d times", calls.Load())
	}
}
