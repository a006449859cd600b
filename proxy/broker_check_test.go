package proxy

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/proxy/internal/brokers"
)

func TestARefusalThatFollowsFromTheProxysGuessNeverReachesTheClient(t *testing.T) {
	directory := brokers.NewDirectory(brokers.Config{Listen: "127.0.0.1:9092", BrokerHost: "b{id}.test", HasTLS: true}, nil, zap.NewNop())
	r := newRig(t)
	r.node, r.upstream, r.check = 2, "one:9092", &brokerCheck{directory: directory}
	greeting := &kmsg.ApiVersionsRequest{Version: 5, ClusterID: new("cluster"), NodeID: 2}
	r.clientSends(requestFrame(1, greeting), requestFrame(2, &kmsg.ApiVersionsRequest{}))
	r.expectBrokerGot(requestFrame(1, greeting), requestFrame(2, &kmsg.ApiVersionsRequest{}))

	r.brokerSends(replyFrame(1, &kmsg.ApiVersionsResponse{Version: 5, ErrorCode: kerr.RebootstrapRequired.Code}), replyFrame(2, &kmsg.ApiVersionsResponse{}))
	r.clientSends(heartbeat(3, "g"))
	r.expectBrokerGot(ownRequest(brokers.ListRequest()))
	if r.doneWithClient() {
		t.Fatal("the client may try again before the brokers are known")
	}

	r.brokerSends(replyFrame(ownCorrelationID, &kmsg.MetadataResponse{
		Version: brokers.ListRequest().GetVersion(), Brokers: []kmsg.MetadataResponseBroker{{NodeID: 2, Host: "two", Port: 9092}},
	}))
	r.expectClientGot()
	if address, _ := directory.Address(2); address != "two:9092" || r.reason != reasonWrongBroker || !r.doneWithClient() || !r.wantsReset() {
		t.Errorf("broker 2 is at %q, and the connection ends for %q: done %t, reset %t", address, r.reason, r.doneWithClient(), r.wantsReset())
	}
}
