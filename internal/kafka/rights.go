package kafka

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions are the first that report operations, for Conn.Ask. The proxy's
// own client picks its own.

// TopicRightsRequest asks what the sender may do to some topics.
func TopicRightsRequest(names ...string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.Version, request.IncludeTopicAuthorizedOperations = 8, true
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

// GroupRightsRequest asks what the sender may do to a group.
func GroupRightsRequest(group string) *kmsg.DescribeGroupsRequest {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Version, request.IncludeAuthorizedOperations = 3, true
	request.Groups = []string{group}
	return request
}

// TopicRights reads the reply to a TopicRightsRequest.
func TopicRights(reply kmsg.Response) (operations int32, code int16) {
	if metadata, ok := reply.(*kmsg.MetadataResponse); ok && len(metadata.Topics) == 1 {
		return metadata.Topics[0].AuthorizedOperations, metadata.Topics[0].ErrorCode
	}
	return 0, kerr.UnknownTopicOrPartition.Code
}

// EachTopicsRights is TopicRights for several topics. Kafka also gives the
// operations on one that does not exist.
func EachTopicsRights(reply kmsg.Response) map[string]int32 {
	operations := map[string]int32{}
	if metadata, ok := reply.(*kmsg.MetadataResponse); ok {
		for _, topic := range metadata.Topics {
			if topic.Topic != nil {
				operations[*topic.Topic] = topic.AuthorizedOperations
			}
		}
	}
	return operations
}

// GroupRights reads the reply to a GroupRightsRequest.
func GroupRights(reply kmsg.Response) (operations int32, code int16) {
	if described, ok := reply.(*kmsg.DescribeGroupsResponse); ok && len(described.Groups) == 1 {
		return described.Groups[0].AuthorizedOperations, described.Groups[0].ErrorCode
	}
	return 0, kerr.CoordinatorLoadInProgress.Code
}

// TransactionRightsRequest ends the transaction of a producer that cannot exist.
// No API reports the rights to a transactional id, but every broker checks Write
// before it looks at anything else in this one.
func TransactionRightsRequest(id string) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: 2, TransactionalID: id, ProducerID: math.MaxInt64}
}

// TransactionRights reads the reply to a TransactionRightsRequest. It has no operations.
func TransactionRights(reply kmsg.Response) (operations int32, code int16) {
	ended, ok := reply.(*kmsg.EndTxnResponse)
	if !ok {
		return 0, kerr.RequestTimedOut.Code
	}
	switch ended.ErrorCode {
	case kerr.InvalidProducerIDMapping.Code, kerr.NotCoordinator.Code, kerr.CoordinatorLoadInProgress.Code, kerr.CoordinatorNotAvailable.Code:
		return 0, 0
	case 0, kerr.TransactionalIDAuthorizationFailed.Code:
		return 0, kerr.TransactionalIDAuthorizationFailed.Code
	}
	return 0, ended.ErrorCode
}

// Permits reads a broker's bit field of authorized operations.
func Permits(operations int32, operation kmsg.ACLOperation) bool {
	return operations != math.MinInt32 && operations&(1<<operation) != 0
}
