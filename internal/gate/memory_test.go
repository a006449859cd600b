package gate_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"penstock/internal/testkit"
)

// What a connection remembers counts towards no limit, and its client needs no rights.
func TestAConnectionDoesNotKeepTheLongNamesInRefusedWrites(t *testing.T) {
	const requests, nameBytes = 600, 30_000
	for what, prefix := range map[string]string{"asked about": "_penstock.", "told to retry": "other."} {
		_, address := guarded(t)
		ctx, broker := testkit.Context(t), testkit.Client(t, address, kgo.MaxVersions(kversion.V2_7_0())).Broker(0)
		batch := kmsg.RecordBatch{Length: 49, Magic: 2, ProducerID: 7}
		partitions := []kmsg.ProduceRequestTopicPartition{{Records: batch.AppendTo(nil)}}
		before := testkit.LiveHeap()
		for i := range requests {
			request := kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{
				{Topic: "owned", Partitions: partitions},
				{Topic: prefix + strings.Repeat("x", nameBytes) + strconv.Itoa(i), Partitions: partitions},
			}}
			if testkit.Must(request.RequestWith(ctx, broker))(t).Topics[1].Partitions[0].ErrorCode == 0 {
				t.Fatal("the write was let through")
			}
		}
		if kept := testkit.LiveHeap() - before; kept > requests*nameBytes/2 {
			t.Errorf("names that were %s take %d bytes", what, kept)
		}
	}
}

// The work is done on a loop that other clients share.
func TestARequestIsNotReadAgainForEachTopicThatItNames(t *testing.T) {
	const topics, bytesPerTopic = 1000, 50 << 10
	truncate, produce := new(kmsg.DeleteRecordsRequest), new(kmsg.ProduceRequest)
	for i := range topics {
		name := "_penstock." + strings.Repeat("x", 100) + strconv.Itoa(i)
		truncate.Topics = append(truncate.Topics, kmsg.DeleteRecordsRequestTopic{Topic: name})
		produce.Topics = append(produce.Topics, kmsg.ProduceRequestTopic{Topic: name, Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)})
	}
	for _, request := range []kmsg.Request{truncate, produce} {
		_, address := guarded(t)
		broker := testkit.Client(t, address, kgo.MaxVersions(kversion.V2_7_0()), kgo.RequestTimeoutOverhead(time.Minute)).Broker(0)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		testkit.Must(broker.Request(testkit.Context(t), request))(t)
		runtime.ReadMemStats(&after)
		if each := (after.TotalAlloc - before.TotalAlloc) / topics; each > bytesPerTopic {
			t.Errorf("%s allocated %d bytes for each topic", kmsg.NameForKey(request.Key()), each)
		}
	}
}
