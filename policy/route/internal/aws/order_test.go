package aws

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit/fakeaws"
)

func TestAFailureHoldsBackOnlyTheRestOfItsGroup(t *testing.T) {
	client, _ := start(t, Config{}, failEntries(fault{Status: 400, Code: "InvalidParameterValue"}, isNumber(3)))
	messages := messagesOf(t, "sqs: {queue: q.fifo, group_id: {expr: /g}}", numbered(8, 2)...)
	messages = append(messages, messagesOf(t, "sqs: {queue: other.fifo, group_id: g1}", "a")...)
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "sssFs-s-s")
}

// Each service has two rules, which write one destination's address in two ways.
func TestGroupsKeepTheirOrderThroughFailures(t *testing.T) {
	const grouped, keyed = "', group_id: {expr: /g}}", "', partition_key: {expr: /g}}"
	for service, rules := range map[string][2]string{
		"sqs":     {"sqs: {queue: 'q.fifo" + grouped, "sqs: {queue: 'arn:aws:sqs:eu-west-1:123456789012:q.fifo" + grouped},
		"sns":     {"sns: {topic: '" + topicARN + ".fifo" + grouped, "sns: {max_message_bytes: 2048, topic: '" + topicARN + ".fifo" + grouped},
		"kinesis": {"kinesis: {stream: 's" + keyed, "kinesis: {stream: 'arn:aws:kinesis:eu-west-1:123456789012:stream/s" + keyed},
	} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(service, seed), func(t *testing.T) {
				t.Parallel()
				checkOrder(t, rules, seed)
			})
		}
	}
}

func checkOrder(t *testing.T, rules [2]string, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	builders := []Builder{mustCompile(t, rules[0]), mustCompile(t, rules[1])}
	var messages []*Message
	want := map[string][]string{}
	for n := range 200 {
		group := fmt.Sprint("g", random.IntN(3+10*int(seed)))
		value := fmt.Sprintf(`{"g":%q,"n":%d}`, group, n)
		built, err := builders[random.IntN(2)](input(&kgo.Record{Value: []byte(value), Offset: int64(n)}))
		expectError(t, value, err, "")
		messages, want[group] = append(messages, built...), append(want[group], value)
	}
	client, server := start(t, Config{ParallelRequests: 6}, unreliable(random))
	unsent := func(m *Message) bool { return !m.Sent }
	rounds := 0
	for ; slices.ContainsFunc(messages, unsent) && rounds < len(messages); rounds++ {
		client.Send(t.Context(), messages)
		if slices.ContainsFunc(messages, unsent) != slices.ContainsFunc(messages, func(m *Message) bool { return m.Err != nil }) {
			t.Fatalf("the outcomes are %s", outcomes(messages))
		}
	}
	got := map[string][]string{}
	for _, entry := range server.Accepted() {
		got[entry.Group] = append(got[entry.Group], entry.Body)
	}
	if diff := cmp.Diff(want, got); diff != "" || rounds < 2 {
		t.Errorf("after %d rounds:\n%s", rounds, diff)
	}
}

// unreliable fails calls and entries in every way, and lets calls overtake each other.
func unreliable(random *rand.Rand) fakeaws.Script {
	faults := []fault{
		{Status: 400, Code: "ThrottlingException"}, {Status: 500, Code: "InternalFailure"},
		{Status: 400, Code: "ValidationException"}, {Status: 403, Code: "AccessDenied"},
	}
	var mu sync.Mutex
	draw := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	return func(c *call) *fault {
		time.Sleep(time.Duration(draw(1000)) * time.Microsecond)
		if i := draw(10 * len(faults)); i < len(faults) && c.Entries != nil {
			return &faults[i]
		}
		for _, entry := range c.Entries {
			if i := draw(6 * len(faults)); i < len(faults) {
				entry.Fail(faults[i])
			}
		}
		return nil
	}
}
