package gate_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
)

func TestADeferredOffsetFetchHasAnErrorWhereItsClientLooksForOne(t *testing.T) {
	loading, unstable := kerr.CoordinatorLoadInProgress.Code, kerr.UnstableOffsetCommit.Code
	type outcome struct {
		group, partition int16
		offset           int64
	}
	for _, test := range []struct {
		version     int16
		stable, all bool
		want        outcome
	}{
		{version: 5, want: outcome{loading, loading, -1}},
		{version: 7, want: outcome{loading, unstable, -1000}},
		{version: 7, stable: true, want: outcome{0, unstable, -1000}},
		{version: 7, stable: true, all: true, want: outcome{group: loading}},
		{version: 9, want: outcome{loading, unstable, -1000}},
		{version: 9, stable: true, want: outcome{0, unstable, -1000}},
		{version: 9, stable: true, all: true, want: outcome{group: loading}},
	} {
		request := &kmsg.OffsetFetchRequest{Version: test.version, RequireStable: test.stable}
		if test.version < 8 {
			if request.Group = "g"; !test.all {
				request.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{3}}}
			}
		} else if request.Groups = []kmsg.OffsetFetchRequestGroup{{Group: "g"}}; !test.all {
			request.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{3}}}
		}
		reply := gate.DeferOffsets(request, func(group string) bool { return group == "g" }).(*kmsg.OffsetFetchResponse)
		got := outcome{group: reply.ErrorCode}
		for _, topic := range reply.Topics {
			got.partition, got.offset = topic.Partitions[0].ErrorCode, topic.Partitions[0].Offset
		}
		for _, group := range reply.Groups {
			got.group = group.ErrorCode
			for _, topic := range group.Topics {
				got.partition, got.offset = topic.Partitions[0].ErrorCode, topic.Partitions[0].Offset
			}
		}
		if got != test.want {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}
