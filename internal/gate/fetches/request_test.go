package fetches

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

func TestATopicIsYieldedOnceForAllItsPartitions(t *testing.T) {
	request := kmsg.NewPtrFetchRequest()
	request.Version = 12
	want := []string{"", "a", "b", "a"}
	for _, name := range want {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: name, Partitions: make([]kmsg.FetchRequestTopicPartition, 3)})
	}
	scan := wire.ScanFetch(request.AppendTo(nil), request.Version)
	var got []string
	for name := range Topics(&scan) {
		got = append(got, name)
	}
	if !slices.Equal(got, want) || scan.Err() != nil {
		t.Errorf("got %q with %v", got, scan.Err())
	}
}
