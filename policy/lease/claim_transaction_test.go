package lease

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

// claimingTransactor returns a transactional producer at its coordinator.
func (r *claimRig) claimingTransactor(n *node, name string) *producer {
	r.Helper()
	p := n.plain(name).through(n, r.kafka.CoordinatorFor(name))
	response := kmsg.NewPtrInitProducerIDResponse()
	p.exchange(&kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 300_000}, response)
	p.check(kerr.ErrorForCode(response.ErrorCode))
	p.transactionalID, p.id, p.epoch = &name, response.ProducerID, response.ProducerEpoch
	return p
}

func TestAnEndTxnDoesNotOvertakeAClaimedWrite(t *testing.T) {
	for name, versions := range map[string]struct{ produce, end int16 }{"explicit": {9, 2}, "implicit": {13, 5}} {
		t.Run(name, func(t *testing.T) {
			r := newClaimRig(t, ruleConfig{}, long)
			p := r.claimingTransactor(r.a, "ann")
			if p.version = versions.produce; name == "explicit" {
				p.check(kerr.ErrorForCode(p.addToTransaction(claimTopic)))
			}
			r.failWrites(3, kerr.NotLeaderForPartition.Code)
			p.send(claimed(0, "a"))
			p.transmit(p.frame(&kmsg.EndTxnRequest{Version: versions.end, TransactionalID: "ann", ProducerID: p.id, ProducerEpoch: p.epoch, Commit: true}))
			p.expect(accepted)
			ended := &kmsg.EndTxnResponse{Version: versions.end}
			p.read(ended)
			p.check(kerr.ErrorForCode(ended.ErrorCode))
			reader := testkit.Client(t, r.kafka.ListenAddrs(), kgo.ConsumeTopics(ledger), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			if got := reader.PollFetches(testkit.Context(t)).Records(); len(got) != 1 || got[0].Partition != r.a.partitionOf("ann") {
				t.Errorf("a reader of committed records got %v", got)
			}
		})
	}
}

func TestAddPartitionsClaimsForTheWritesThatFollowOnAnotherProxy(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	p := r.claimingTransactor(r.a, "ann")
	impostor := *p
	impostor.id += 1000
	if code := impostor.addToTransaction(claimTopic); code != kerr.InvalidProducerIDMapping.Code {
		t.Errorf("a wrong producer id got code %d", code)
	}
	r.a.awaitLeases()
	p.check(kerr.ErrorForCode(p.addToTransaction(claimTopic)))
	p.through(r.b, 0).write(claimed(0, "a"), accepted)
	r.expectLog(ledger, r.b.awaitLeases("ann:held")[0].Partition, "a")
}

func TestATransactionThatLostItsPartitionGetsNoOther(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, short)
	p := r.claimingTransactor(r.a, "ann")
	p.version = 13
	p.write(claimed(0, "a"), accepted)
	p.close()
	r.a.awaitLeases()
	p.through(r.a, 0).write(claimed(1, "b"), refused)
}

func TestAddPartitionsIsRefusedOrWaitsWhenEveryPartitionIsClaimed(t *testing.T) {
	for want, rule := range map[*kerr.Error]ruleConfig{kerr.PolicyViolation: {}, kerr.CoordinatorLoadInProgress: {Mode: "wait"}} {
		t.Run(want.Message, func(t *testing.T) {
			r := newClaimRig(t, rule, long)
			r.fill()
			r.b.Drain() // or the wait would take seconds
			if code := r.claimingTransactor(r.b, "ann").addToTransaction(claimTopic); code != want.Code {
				t.Errorf("got code %d", code)
			}
		})
	}
}

func TestATransactionalClaimWriterWaitsUntilTheRevokedHoldersProxyHasStopped(t *testing.T) {
	r := newClaimRig(t, ruleConfig{}, long)
	deaf := r.serve(r.config, mortal)
	holder := deaf.idempotent("ann").through(deaf, 1)
	for partition := range int32(3) {
		holder.insist(batch{ledger, partition, 0, "a"}, accepted)
	}
	r.b.awaitLeases("ann:held", "ann:held", "ann:held")
	p := r.claimingTransactor(r.b, "bob")
	old, _ := deaf.Control.Self()
	deaf.Cut()
	r.b.revoke(ledger, 0)
	p.check(kerr.ErrorForCode(p.addToTransaction(claimTopic)))
	p.insist(claimed(0, "b"), accepted)
	if r.b.Control.State().Alive(old) {
		t.Error("the successor wrote while a proxy that knew nothing of it was still a member")
	}
}
