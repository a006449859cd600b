package subscription

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
)

const (
	// On KIP-848 the member epoch says what a heartbeat is for.
	joinEpoch  = 0
	leaveEpoch = -1

	// A KIP-848 client gives a heartbeat its ordinary request timeout, and
	// retries quietly for ever.
	shortestHold = 3 * time.Second
	longestHold  = 5 * time.Minute
)

// join is a request that can add a member, on either protocol.
type join struct {
	group, memberID, instance string
	sessionMillis             int32
	classic                   bool
	// asksForID is true in the MEMBER_ID_REQUIRED round, which adds no member.
	asksForID bool
	// hold is how long the client will wait for the reply.
	hold    time.Duration
	refusal func(gate.Refusal) kmsg.Response
	// leave undoes the join.
	leave func(memberID string) kmsg.Request
}

func classicJoin(request *kmsg.JoinGroupRequest) join {
	// A broker holds a JoinGroup for up to the rebalance timeout when a member
	// has crashed, so clients are ready for that. Not all of them retry quietly.
	millis := request.RebalanceTimeoutMillis
	if request.Version == 0 {
		millis = request.SessionTimeoutMillis
	}
	request.Protocols = nil // A held join need not keep its subscription in memory twice.
	return join{
		group: request.Group, memberID: request.MemberID, instance: kafka.OrEmpty(request.InstanceID),
		sessionMillis: request.SessionTimeoutMillis,
		classic:       true,
		asksForID:     request.Version >= 4 && request.MemberID == "" && request.InstanceID == nil,
		hold:          min(max(time.Duration(millis)*time.Millisecond, shortestHold), longestHold),
		refusal:       func(why gate.Refusal) kmsg.Response { return gate.JoinGroupRefusal(request, why) },
		leave: func(memberID string) kmsg.Request {
			return &kmsg.LeaveGroupRequest{Version: 1, Group: request.Group, MemberID: memberID}
		},
	}
}

func consumerJoin(request *kmsg.ConsumerGroupHeartbeatRequest) join {
	return join{
		group: request.Group, memberID: request.MemberID, instance: kafka.OrEmpty(request.InstanceID),
		hold:    shortestHold,
		refusal: func(why gate.Refusal) kmsg.Response { return gate.HeartbeatRefusal(request, why) },
		leave: func(memberID string) kmsg.Request {
			leave := kmsg.NewPtrConsumerGroupHeartbeatRequest()
			leave.Version, leave.Group, leave.InstanceID = request.Version, request.Group, request.InstanceID
			leave.MemberID, leave.MemberEpoch = memberID, leaveEpoch
			return leave
		},
	}
}

// resultOf returns the error in a reply to a watched request, and the member id
// if the reply has one.
func resultOf(response kmsg.Response) (memberID string, err error) {
	switch response := response.(type) {
	case *kmsg.JoinGroupResponse:
		return response.MemberID, kerr.ErrorForCode(response.ErrorCode)
	case *kmsg.ConsumerGroupHeartbeatResponse:
		return kafka.OrEmpty(response.MemberID), kerr.ErrorForCode(response.ErrorCode)
	case *kmsg.HeartbeatResponse:
		return "", kerr.ErrorForCode(response.ErrorCode)
	case *kmsg.LeaveGroupResponse:
		return "", kerr.ErrorForCode(response.ErrorCode)
	default:
		return "", kerr.UnknownServerError
	}
}

// mayHaveJoined reports whether a broker can give this error and still add the
// member, as it does when its write times out or it loses the group meanwhile.
func mayHaveJoined(err error) bool {
	return kerr.IsRetriable(err) && !errors.Is(err, kerr.CoordinatorLoadInProgress) ||
		errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.UnknownServerError)
}

// memberRejected reports whether a client may give up its member id on this error.
func memberRejected(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) ||
		errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, kerr.FencedInstanceID)
}
