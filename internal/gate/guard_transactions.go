package gate

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// refuseTransaction gives the reply to a request that uses a job's id or would
// put a transaction marker in an owned topic, and nil for any other.
func (g *guard) refuseTransaction(request kmsg.Request) kmsg.Response {
	denied := kerr.TransactionalIDAuthorizationFailed.Code
	switch request := request.(type) {
	case *kmsg.InitProducerIDRequest:
		if request.TransactionalID != nil && g.client.IsJobID(*request.TransactionalID) {
			reply := kmsg.NewPtrInitProducerIDResponse()
			reply.ErrorCode, reply.ProducerEpoch = denied, -1
			return reply
		}
	case *kmsg.AddOffsetsToTxnRequest:
		if g.client.IsJobID(request.TransactionalID) {
			return &kmsg.AddOffsetsToTxnResponse{ErrorCode: denied}
		}
	case *kmsg.EndTxnRequest:
		if g.client.IsJobID(request.TransactionalID) {
			reply := kmsg.NewPtrEndTxnResponse()
			reply.ErrorCode = denied
			return reply
		}
	case *kmsg.TxnOffsetCommitRequest:
		if g.client.IsJobID(request.TransactionalID) {
			return TxnCommitRefusal(request, denied)
		}
	case *kmsg.AddPartitionsToTxnRequest:
		return g.refuseAddPartitions(request)
	case *kmsg.WriteTxnMarkersRequest:
		return g.refuseMarkers(request)
	}
	return nil
}

// refuseAddPartitions answers as a broker does when one topic is not allowed,
// which every client takes as a reason to abort.
func (g *guard) refuseAddPartitions(request *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	reply := kmsg.NewPtrAddPartitionsToTxnResponse()
	for _, transaction := range request.Transactions { // v4 and later, meant for brokers
		if g.client.IsJobID(transaction.TransactionalID) || slices.ContainsFunc(transaction.Topics,
			func(t kmsg.AddPartitionsToTxnRequestTransactionTopic) bool { return g.client.Owns(t.Topic) }) {
			reply.ErrorCode = kerr.ClusterAuthorizationFailed.Code
			return reply
		}
	}
	refused := false
	reply = AddPartitionsRefusal(request, func(topic string) int16 {
		switch {
		case g.client.IsJobID(request.TransactionalID):
			refused = true
			return kerr.TransactionalIDAuthorizationFailed.Code
		case g.client.Owns(topic):
			refused = true
			return kerr.TopicAuthorizationFailed.Code
		}
		return kerr.OperationNotAttempted.Code
	})
	if !refused {
		return nil
	}
	return reply
}

func (g *guard) refuseMarkers(request *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	reply, refused := kmsg.NewPtrWriteTxnMarkersResponse(), false
	for _, m := range request.Markers {
		marker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			refused = refused || g.client.Owns(t.Topic)
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, partition := range t.Partitions {
				topic.Partitions = append(topic.Partitions,
					kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: partition, ErrorCode: kerr.PolicyViolation.Code})
			}
			marker.Topics = append(marker.Topics, topic)
		}
		reply.Markers = append(reply.Markers, marker)
	}
	if !refused {
		return nil
	}
	return reply
}
