package destination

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
	p := &Partitioner{Topics: NewTopics(client, client.EnsureSource)}
	for tries := int32(1); tries <= 2; tries++ {
		p.Invalidate("out")
		now := time.Now()
		for range 20 {
			if topic, err := p.lookUp(testkit.Context(t), "out", false, now); err != nil || topic.info.missing == nil {
				t.Fatalf("got %+v, %v", topic, err)
			}
		}
		if asked := creations.Load(); asked != tries {
			t.Fatalf("%d tries of a stream made %d requests", tries, asked)
		}
	}
}
