// Package assign rewrites the assignments in a classic leader's SyncGroup. It
// does no I/O, and changes only the request that it is given.
// Any goroutine may use it.
package assign

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/kafka"
)

// Opaque reports whether the leader's assignments cannot be edited.
func Opaque(request *kmsg.SyncGroupRequest, assignor string) bool {
	return slices.ContainsFunc(request.GroupAssignment, func(a kmsg.SyncGroupRequestGroupAssignment) bool {
		return groups.Opaque(assignor, read(a.MemberAssignment).UserData)
	})
}

// Nothing gives every member an empty assignment.
func Nothing(request *kmsg.SyncGroupRequest, assignor string) {
	for i := range request.GroupAssignment {
		a := &request.GroupAssignment[i]
		if assignment := read(a.MemberAssignment); groups.StreamsVersion(assignor, assignment.UserData) > 0 {
			assignment.UserData = withoutTasks(assignment.UserData)
			a.MemberAssignment = assignment.AppendTo(nil)
		}
		give(a, nil)
	}
}

// Topics lists what a member of a round subscribes to.
func Topics(round *kmsg.JoinGroupResponse, member string) []string {
	return subscription(round, member).Topics
}

func subscription(round *kmsg.JoinGroupResponse, member string) groups.Subscription {
	for _, m := range round.Members {
		if m.MemberID == member {
			return groups.ReadSubscription(m.ProtocolMetadata)
		}
	}
	return groups.Subscription{}
}

// Everything gives one member all the partitions of its topics, whose counts are
// given, and the others none. What another cooperative member still owns is held
// back: that member lets go and joins again, which starts the next round.
func Everything(request *kmsg.SyncGroupRequest, round *kmsg.JoinGroupResponse, active string, counts map[string]int) {
	counts = maps.Clone(counts)
	for _, proposed := range request.GroupAssignment {
		// The leader may know of partitions that the proxy's broker does not yet.
		for _, topic := range read(proposed.MemberAssignment).Topics {
			if count, wanted := counts[topic.Topic]; wanted {
				counts[topic.Topic] = max(count, highest(topic.Partitions)+1)
			}
		}
	}
	all := map[string][]int32{}
	for topic, count := range counts {
		for partition := range int32(count) {
			all[topic] = append(all[topic], partition)
		}
	}
	for _, member := range round.Members {
		if !slices.ContainsFunc(request.GroupAssignment, func(a kmsg.SyncGroupRequestGroupAssignment) bool { return a.MemberID == member.MemberID }) {
			request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID})
		}
		if member.MemberID == active || !groups.Cooperative(kafka.OrEmpty(round.Protocol)) {
			continue
		}
		for topic, owned := range groups.ReadSubscription(member.ProtocolMetadata).Owned {
			all[topic] = slices.DeleteFunc(all[topic], func(partition int32) bool { return slices.Contains(owned, partition) })
		}
	}
	for i := range request.GroupAssignment {
		if a := &request.GroupAssignment[i]; a.MemberID == active {
			give(a, all)
		} else {
			give(a, nil)
		}
	}
}

// highest passes over a number that no topic could reach, which would cost memory.
func highest(partitions []int32) int {
	const mostPartitions = 1 << 20
	found := -1
	for _, partition := range partitions {
		if partition < mostPartitions {
			found = max(found, int(partition))
		}
	}
	return found
}

func read(encoded []byte) (assignment kmsg.ConsumerMemberAssignment) {
	if assignment.ReadFrom(encoded) != nil {
		return kmsg.ConsumerMemberAssignment{}
	}
	return assignment
}

// give keeps the assignor's own data. An empty assignment is encoded too, since
// not every client takes zero bytes for one.
func give(to *kmsg.SyncGroupRequestGroupAssignment, partitions map[string][]int32) {
	assignment := read(to.MemberAssignment)
	assignment.Topics = nil
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		if len(partitions[topic]) > 0 {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: partitions[topic]})
		}
	}
	to.MemberAssignment = assignment.AppendTo(nil)
}
