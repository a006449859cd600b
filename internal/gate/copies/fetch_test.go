package copies

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/gate/filters"
	"penstock/internal/kafka"
	"penstock/proxy"
	"penstock/wire"
)

func TestAFetchOfNoCopyIsCheckedWithoutAllocatingOrReadingTheClock(t *testing.T) {
	const plain = "a-topic-whose-name-is-too-long-for-a-buffer-on-the-stack"
	cluster, ids := new(kafka.Client), map[string][16]byte{plain: {1}, "table": {2}}
	for name, id := range ids {
		cluster.LearnTopic(id, name)
	}
	g := &Guard{cluster: cluster, filters: filters.New(nil, zap.NewNop(), nil), byOwner: map[string][]Copy{"test": Of([]string{"table", "routed-*"}, "source")}}
	g.update(func() {})
	for _, version := range []int16{12, 17} {
		h := g.Open(new(proxy.Conn)).(*handler)
		check := func(topic string) (allocations float64) {
			request := kmsg.FetchRequest{Version: version}
			request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: ids[topic], Partitions: make([]kmsg.FetchRequestTopicPartition, 3)}}
			body := request.AppendTo(nil)
			return testing.AllocsPerRun(100, func() {
				scan := wire.ScanFetch(body, version)
				h.rights.begin()
				h.checkFetch(&scan, nil)
			})
		}
		if allocations := check(plain); allocations != 0 || !h.rights.began.IsZero() || h.rights.undecided != nil {
			t.Errorf("v%d: %v allocations, and the rights are %+v", version, allocations, h.rights)
		}
		if check("table"); !h.rights.undecided["table"] {
			t.Errorf("v%d: a copy was not noted", version)
		}
	}
}
