package courier

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestARetryAsksOnceAboutATopicThatIsMissing(t *testing.T) {
	fake := testkit.Kafka(t)
	client, err := kafka.New(kafka.Config{Brokers: fake.ListenAddrs()})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var creations atomic.Int32
	fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		creations.Add(1)
		reply := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		reply.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "out", ErrorCode: kerr.InvalidTopicException.Code}}
		return reply, nil, true
	})
	r := &run{Courier: &Courier{Topics: NewTopics(client, client.EnsureSource)}, outlets: map[string]*outlet{}}
	for tries := int32(1); tries <= 2; tries++ {
		r.doubt("out")
		r.plannedAt = time.Now()
		for range 20 {
			if o, err := r.outletFor(testkit.Context(t), "out", true); err != nil || o.missing == nil {
				t.Fatalf("got %+v, %v", o, err)
			}
		}
		if asked := creations.Load(); asked != tries {
			t.Fatalf("%d tries of a stream made %d requests", tries, asked)
		}
	}
}
