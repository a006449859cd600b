package fetches

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyAFirstDeliveryIsSpentOnWaitingForATransaction(t *testing.T) {
	const transactional = 0x10
	batch := kmsg.RecordBatch{FirstOffset: 5, Length: 49, Magic: 2, Attributes: transactional, LastOffsetDelta: 4, NumRecords: 5}
	c := shareCheck{ShareFetchResponseTopicPartition: &kmsg.ShareFetchResponseTopicPartition{
		Records: batch.AppendTo(nil),
		AcquiredRecords: []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{
			{FirstOffset: 3, LastOffset: 6, DeliveryCount: 1}, {FirstOffset: 7, LastOffset: 8, DeliveryCount: 2}, {FirstOffset: 9, LastOffset: 9, DeliveryCount: 1},
		},
	}}
	c.withhold()
	var got string
	for _, acquired := range c.AcquiredRecords {
		got += fmt.Sprintf("%d-%d ", acquired.FirstOffset, acquired.LastOffset)
	}
	if got != "3-4 7-8 " {
		t.Errorf("the client is given %s", got)
	}
}
