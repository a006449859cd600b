package lease

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/leased"
	"penstock/internal/testkit"
)

const longestHold = 20 * time.Second

func TestANewcomerIsRefusedUntilTheHolderHasGone(t *testing.T) {
	for kind, connect := range map[string]func(*node, string) *producer{"plain": (*node).plain, "idempotent": (*node).idempotent} {
		for _, version := range []int16{9, 13} {
			t.Run(fmt.Sprint(kind, version), func(t *testing.T) {
				r := newRig(t, short)
				a, b := r.node(), r.node()
				holder, newcomer := connect(a, "ann"), connect(b, "bob")
				holder.version, newcomer.version = version, version
				holder.write(at(0, "a1"), accepted)
				if message := newcomer.write(at(0, "b1"), refused); !strings.HasPrefix(message, `partition 0 of ledger is leased to client "ann" (User:ANONYMOUS at 127.0.0.1`) {
					t.Errorf("got message %q", message)
				}
				newcomer.write(batch{open, 0, 0, "b2"}, accepted)
				newcomer.write(batch{ledger, 1, 0, "b3"}, accepted)
				holder.write(at(1, "a2"), accepted)
				first := b.awaitLeases("ann:held", "bob:held")[0]

				holder.close()
				b.awaitLeases("bob:held")
				newcomer.write(at(0, "b4"), accepted)
				if second := a.awaitLeases("bob:held", "bob:held")[0]; second.Generation <= first.Generation {
					t.Errorf("generation %d follows %d", second.Generation, first.Generation)
				}
				r.expectLog(ledger, 0, "a1", "a2", "b4")
				newcomer.close()
				a.awaitEmptyState()
			})
		}
	}
}

func TestANewcomerIsHeldThroughTheGrace(t *testing.T) {
	r := newRig(t, time.Second)
	a, b := r.node(), r.node()
	first, second := a.idempotent("ann"), b.idempotent("bob")
	first.write(at(0, "a"), accepted)
	left := time.Now()
	first.close()
	b.awaitNoHolder()
	second.write(at(0, "b"), accepted)
	if waited := time.Since(left); waited < r.grace {
		t.Errorf("the lease changed hands after %s", waited)
	}
	r.expectLog(ledger, 0, "a", "b")
}

func TestAHolderThatReturnsThroughAnotherProxyBeatsAHeldNewcomer(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(), r.node()
	holder, newcomer := a.idempotent("ann"), a.idempotent("bob")
	holder.write(at(0, "a1"), accepted)
	holder.close()
	before := a.awaitLeases("ann:grace")[0]
	newcomer.send(at(0, "b"))
	a.awaitMetric("pending_requests", 1)
	holder.through(b, 0).write(at(1, "a2"), accepted)
	newcomer.expect(refused)
	if after := a.awaitLeases("ann:held")[0]; after.Generation != before.Generation {
		t.Errorf("the generation went from %d to %d", before.Generation, after.Generation)
	}
	r.expectLog(ledger, 0, "a1", "a2")
}

func TestAHoldEndsInARetryAtItsDeadlineOrADrain(t *testing.T) {
	a := newRig(t, long).node()
	holder, newcomer := a.plain("ann"), a.plain("bob")
	holder.write(at(0, "a"), accepted)
	holder.close()
	a.awaitLeases("ann:grace")
	newcomer.timeout = time.Second
	if message := newcomer.write(at(0, "b"), retry); !strings.Contains(message, `kept for client "ann"`) {
		t.Errorf("got message %q", message)
	}
	newcomer.timeout = testkit.Patience
	start := time.Now()
	newcomer.send(at(0, "b"))
	a.awaitMetric("pending_requests", 1)
	a.Drain()
	if newcomer.expect(retry); time.Since(start) >= longestHold {
		t.Error("the drain did not cut the hold short")
	}
}

func TestANewcomerThatGivesUpWaitingTakesNothing(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	holder, newcomer := a.plain("ann"), a.plain("bob")
	holder.write(at(0, "a"), accepted)
	holder.close()
	a.awaitLeases("ann:grace")
	start := time.Now()
	newcomer.send(at(0, "b"))
	a.awaitMetric("pending_requests", 1)
	newcomer.close()
	if a.awaitMetric("pending_requests", 0); time.Since(start) >= longestHold {
		t.Error("the request was held to its deadline")
	}
	r.expectLog(ledger, 0, "a")
}

func TestAPlainHolderFollowsItsLeaderButItsLookalikeIsRefused(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(), r.node()
	holder := a.plain("app")
	holder.write(at(0, "1"), accepted)
	holder.through(b, 0).write(at(0, "copy"), refused)
	// Going to the wrong broker first must not leave the lookalike listed in a lease.
	stray := holder.through(b, 1)
	stray.write(at(0, "stray"), kerr.NotLeaderForPartition.Code)

	r.move(ledger, 0, 1)
	holder.through(b, 1).write(at(0, "2"), accepted)
	stray.write(at(0, "stray"), refused)
	holder.close()
	a.plain("other").through(a, 1).write(at(0, "other"), refused)
	r.expectLog(ledger, 0, "1", "2")
}

func TestKafkaClientsWithTheHTTPSidesClientIDAreNotOneHolder(t *testing.T) {
	a := newRig(t, long).node()
	a.idempotent(leased.HTTPClientID).write(at(0, "1"), accepted)
	a.idempotent(leased.HTTPClientID).write(at(0, "2"), refused)
}

func TestAHolderThatTakesANewProducerIDKeepsItsLease(t *testing.T) {
	a := newRig(t, long).node()
	holder := a.idempotent("ann")
	old := holder.through(a, 0)
	holder.write(at(0, "1"), accepted)
	holder.id = a.idempotent("spare").id
	holder.write(at(0, "2"), accepted)
	old.write(at(1, "3"), refused)
}

func TestAcksZeroIsRefusedByClosingTheConnection(t *testing.T) {
	r := newRig(t, long)
	a := r.node()
	holder, newcomer := a.plain("ann"), a.plain("bob")
	holder.acks, newcomer.acks = 0, 0
	holder.send(at(0, "a1"))
	a.awaitLeases("ann:held")
	newcomer.send(at(0, "b"))
	if _, err := newcomer.conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the end of the connection", err)
	}
	holder.acks = -1
	holder.write(at(0, "a2"), accepted)
	r.expectLog(ledger, 0, "a1", "a2")
}

func TestAnAcksZeroWriteOutlivesItsConnection(t *testing.T) {
	r := newRig(t, short)
	a := r.node()
	for i, name := range []string{"ann", "bob"} {
		p := a.plain(name)
		p.acks = 0
		p.send(at(0, name))
		p.close()
		testkit.Eventually(t, "the record", func() bool { return r.kafka.PartitionInfo(ledger, 0).HighWatermark > int64(i) })
		a.awaitNoHolder()
	}
	r.expectLog(ledger, 0, "ann", "bob")
}

func TestOfTwoCrossedRequestsOneTakesEveryPartition(t *testing.T) {
	r := newRig(t, 0)
	a, b := r.node(), r.node()
	for range 3 {
		ann, bob := a.plain("ann"), b.plain("bob")
		ann.send(batch{ledger, 0, 0, "a"}, batch{ledger, 1, 0, "a"})
		bob.send(batch{ledger, 1, 0, "b"}, batch{ledger, 0, 0, "b"})
		winner, loser := ann, bob
		won, _ := ann.receive()
		lost, _ := bob.receive()
		if won[0] != accepted {
			winner, loser, won, lost = loser, winner, lost, won
		}
		if !slices.Equal(won, []int16{accepted, accepted}) || !slices.Equal(lost, []int16{refused, refused}) {
			t.Fatalf("got %v and %v", won, lost)
		}
		a.awaitLeases(winner.name+":held", winner.name+":held")
		winner.close()
		loser.close()
		a.awaitEmptyState()
		b.awaitEmptyState()
	}
}

func TestOnlyTheRealOwnerOfATransactionalIDCanSucceedItsHolder(t *testing.T) {
	r := newRig(t, long)
	a, b := r.node(), r.node()
	transact := func(n *node, name string) error {
		client := testkit.Client(t, []string{n.address}, kgo.ClientID(name), kgo.TransactionalID("tx"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		ctx := testkit.Context(t)
		return errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, &kgo.Record{Topic: ledger}).FirstErr(), client.EndTransaction(ctx, kgo.TryCommit))
	}
	if err := transact(a, "old"); err != nil {
		t.Fatal(err)
	}
	held := a.awaitLeases("old:held")[0]
	poser := b.idempotent("poser")
	poser.transactionalID = new("tx")
	poser.write(at(0, "posed"), refused)

	// As if the coordinator had changed the producer id when the epoch ran out.
	a.rewrite("lease/ledger/0", fmt.Sprint(`"producer_id":`, held.ProducerID), fmt.Sprint(`"producer_id":`, held.ProducerID+1000))
	if err := transact(b, "new"); err != nil {
		t.Fatal(err)
	}
	if got := a.awaitLeases("new:held")[0]; got.TransactionalID != "tx" || got.ProducerID != held.ProducerID {
		t.Errorf("got %+v", got)
	}
}
