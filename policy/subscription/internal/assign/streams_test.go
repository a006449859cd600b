package assign

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
)

func FuzzStreamsDataIsEmptiedOrLeftAlone(f *testing.F) {
	f.Add(append(noTasks(11, 11, 0)[:8], bytes.Repeat([]byte{1}, 60)...))
	f.Add(noTasks(7, 11, 4))
	f.Add(noTasks(12, 12, 0))
	f.Add(noTasks(11, 11, 0)[:23])
	f.Fuzz(func(t *testing.T, data []byte) {
		proposed := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{0}}}, UserData: data}
		request := &kmsg.SyncGroupRequest{GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: proposed.AppendTo(nil)}}}
		known := groups.Subscription{UserData: data}.Process("stream") != ""
		if opaque := Opaque(request, "stream"); opaque != (!known && len(data) > 0) {
			t.Fatalf("data of a known version: %v, opaque: %v", known, opaque)
		}
		if !known {
			return
		}
		Nothing(request, "stream")
		got, end := read(request.GroupAssignment[0].MemberAssignment), len(data)-8
		// The versions and the error code are the leader's, with five empty lists between them.
		want := bytes.Join([][]byte{data[:8], make([]byte, 20), data[end-4 : end]}, nil)
		if len(got.Topics) > 0 || len(got.UserData) != len(want)+8 || !bytes.HasPrefix(got.UserData, want) {
			t.Errorf("the assignment is %v with %x", got.Topics, got.UserData)
		}
	})
}
