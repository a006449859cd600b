package lease

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/internal/testkit"
	"penstock/policy/lease/internal/leasing"
)

const claimTopic = "ledger.claim"

func claimed(sequence int32, value string) batch { return batch{claimTopic, 0, sequence, value} }

// claimRig is two proxies. The first broker leads the claim topic and the second
// the target, so nothing gets there on a client's own connection.
type claimRig struct {
	*rig
	config ruleList
	a, b   *node
}

func newClaimRig(t *testing.T, rule ruleConfig, grace time.Duration) *claimRig {
	t.Helper()
	rule.Topic, rule.ClaimTopic, rule.Grace = ledger, claimTopic, &grace
	r := &claimRig{rig: newRig(t, grace), config: ruleList{rule}}
	r.a, r.b = r.serve(r.config), r.serve(r.config)
	testkit.Eventually(t, "the claim topic", func() bool { return r.kafka.TopicInfo(claimTopic) != nil })
	r.move(claimTopic, 0, 0)
	r.moveTarget(1)
	return r
}

func (r *claimRig) serve(config ruleList, adjust ...func(*control.Config)) *node {
	r.Helper()
	n := startNode(r.T, r.kafka, slices.Clone(config), adjust...)
	n.address = n.Serve(n.instance.Interceptors...)
	return n
}

func (r *claimRig) moveTarget(broker int32) {
	for partition := range int32(3) {
		r.move(ledger, partition, broker)
	}
}

// partitionOf waits for a client's lease.
func (n *node) partitionOf(clientID string) (partition int32) {
	n.t.Helper()
	testkit.Eventually(n.t, "a lease for "+clientID, func() bool {
		leases, _ := n.List()
		i := slices.IndexFunc(leases, func(l leasing.Status) bool { return l.ClientID == clientID })
		if i >= 0 {
			partition = leases[i].Partition
		}
		return i >= 0
	})
	return partition
}

func (n *node) awaitClaimLine(length int) {
	n.t.Helper()
	testkit.Eventually(n.t, fmt.Sprint("a line of ", length), func() bool {
		places := 0
		for range n.Control.State().Range("claim/") {
			places++
		}
		return places == length
	})
}

func (r *claimRig) fill() (holders []*producer) {
	for i := range 3 {
		holders = append(holders, r.a.idempotent(fmt.Sprint("holder", i)))
		holders[i].write(claimed(0, holders[i].name), accepted)
	}
	return holders
}

// failWrites answers the next writes that reach a broker with a code.
func (r *claimRig) failWrites(count int32, code int16) {
	var failed atomic.Int32
	r.kafka.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		topic := request.(*kmsg.ProduceRequest).Topics
		if len(topic) != 1 || topic[0].Topic != ledger || failed.Add(1) > count {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: ledger, Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: topic[0].Partitions[0].Partition, ErrorCode: code}},
		}}
		return response, nil, true
	})
}

// stallWrite holds the next write to the target at its broker. The function that
// it returns waits for that write, runs meanwhile, and lets the write go on.
func (r *claimRig) stallWrite() func(meanwhile func()) {
	var stalled atomic.Bool
	released, release := context.WithCancel(r.Context())
	r.kafka.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.kafka.KeepControl()
		if request.(*kmsg.ProduceRequest).Topics[0].Topic == ledger && !stalled.Swap(true) {
			r.kafka.SleepControl(func() { <-released.Done() })
		}
		return nil, nil, false
	})
	return func(meanwhile func()) {
		defer release()
		testkit.Eventually(r, "a write to the target", stalled.Load)
		meanwhile()
	}
}

// leaseOpen gives the other topic a rule too, on both proxies.
func (r *claimRig) leaseOpen(rule ruleConfig) {
	rule.Topic, rule.Grace = open, &r.grace
	r.a.reload(append(slices.Clone(r.config), rule))
	r.b.reload(append(slices.Clone(r.config), rule))
}

func (n *node) revoke(topic string, partition int32) {
	n.t.Helper()
	if revoked, err := n.Revoke(testkit.Context(n.t), topic, partition, "test"); err != nil || len(revoked) == 0 {
		n.t.Fatalf("revoked %v, %v", revoked, err)
	}
}

func (p *producer) addToTransaction(topic string) int16 {
	p.t.Helper()
	request := &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	}
	response := &kmsg.AddPartitionsToTxnResponse{Version: 3}
	p.exchange(request, response)
	if len(response.Topics) != 1 || response.Topics[0].Topic != topic || response.Topics[0].Partitions[0].Partition != 0 {
		p.t.Fatalf("the reply names %+v", response.Topics)
	}
	return response.Topics[0].Partitions[0].ErrorCode
}
