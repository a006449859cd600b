package assign

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/kafka"
)

// An assignment of Kafka Streams lists tasks, which must agree with its
// partitions. The proxy writes only the empty one. To give one instance all the
// tasks, it shows the leader no other instance.

// Instance splits a round of Kafka Streams into the threads of a member's
// instance, and the rest.
func Instance(round *kmsg.JoinGroupResponse, member string) (threads, rest []kmsg.JoinGroupResponseMember) {
	assignor := kafka.OrEmpty(round.Protocol)
	process := subscription(round, member).Process(assignor)
	for _, m := range round.Members {
		if groups.ReadSubscription(m.ProtocolMetadata).Process(assignor) == process {
			threads = append(threads, m)
		} else {
			rest = append(rest, m)
		}
	}
	return threads, rest
}

// IsStreams reports whether every member of a round is a thread of Kafka Streams
// in a known version.
func IsStreams(round *kmsg.JoinGroupResponse) bool {
	return !slices.ContainsFunc(round.Members, func(m kmsg.JoinGroupResponseMember) bool {
		return groups.StreamsVersion(kafka.OrEmpty(round.Protocol), groups.ReadSubscription(m.ProtocolMetadata).UserData) == 0
	})
}

// AddIdle gives no task to the threads that the leader was not shown.
func AddIdle(request *kmsg.SyncGroupRequest, assignor string, threads []kmsg.JoinGroupResponseMember) {
	for _, thread := range threads {
		// A thread that is told of another version than its own would join again with that.
		version := groups.StreamsVersion(assignor, groups.ReadSubscription(thread.ProtocolMetadata).UserData)
		assignment := kmsg.ConsumerMemberAssignment{UserData: noTasks(version, version, 0)}
		request.GroupAssignment = append(request.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: thread.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
}

// withoutTasks keeps the versions and the error code of an AssignmentInfo.
func withoutTasks(info []byte) []byte {
	return noTasks(binary.BigEndian.Uint32(info), binary.BigEndian.Uint32(info[4:]), binary.BigEndian.Uint32(info[len(info)-12:]))
}

// noTasks encodes an AssignmentInfo of version 7 to 11.
func noTasks(version, commonVersion, errorCode uint32) (info []byte) {
	// The zeros count active and standby tasks, topic names, and the hosts of either kind of task.
	for _, field := range []uint32{version, commonVersion, 0, 0, 0, 0, 0, errorCode} {
		info = binary.BigEndian.AppendUint32(info, field)
	}
	return binary.BigEndian.AppendUint64(info, math.MaxInt64) // no further rebalance is due
}
