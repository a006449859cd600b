package records

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAClientReadsASealedBatchAndDamageShows(t *testing.T) {
	record := kmsg.Record{Value: []byte("hello")}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := (&kmsg.RecordBatch{Magic: 2, NumRecords: 1, Records: record.AppendTo(nil)}).AppendTo(nil)
	Seal(batch)

	read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: batch}, kgo.DefaultDecompressor(), nil)
	if read.Err != nil || len(read.Records) != 1 || string(read.Records[0].Value) != "hello" || !Intact(batch) {
		t.Fatalf("read %v with error %v; intact: %v", read.Records, read.Err, Intact(batch))
	}
	if batch[len(batch)-1]++; Intact(batch) {
		t.Fatal("a damaged batch passed")
	}
}
