package lease

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
)

// pooled is one connection of a client that looks like kafka-go's Writer.
func (n *node) pooled(acks int16) *producer {
	n.t.Helper()
	p := n.plain("pool")
	p.version, p.acks = 8, acks
	p.exchange(&kmsg.ApiVersionsRequest{}, &kmsg.ApiVersionsResponse{})
	return p
}

func TestAPoolsConnectionsThatHangUpAtOnceLoseNothingAndLeaveNothingBehind(t *testing.T) {
	r := newRig(t, long)
	nodes := []*node{r.node(), r.node()}
	var pool []*producer
	for i := range 24 {
		pool = append(pool, nodes[i%2].pooled(0))
	}
	var want []string
	for round := range 10 {
		for i, p := range pool {
			want = append(want, fmt.Sprintf("%02d-%d", i, round))
			p.send(batch{ledger, int32((i + round) % 3), 0, want[len(want)-1]})
		}
	}
	for _, p := range pool {
		p.close()
	}

	reader := testkit.Client(t, r.kafka.ListenAddrs(), kgo.ConsumeTopics(ledger))
	var got []string
	for ctx := testkit.Context(t); len(got) < len(want) && ctx.Err() == nil; {
		reader.PollFetches(ctx).EachRecord(func(record *kgo.Record) { got = append(got, string(record.Value)) })
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%d of %d are stored", len(got), len(want))
	}
	for _, n := range nodes {
		n.awaitMetric("seats", 0)
		n.awaitMetric("pending_requests", 0)
	}
}

func TestAPoolGoesOnWhenAConnectionBreaksOffInItsTurn(t *testing.T) {
	r := newRig(t, long)
	n := r.node()
	steady := n.pooled(-1)
	var want []string
	for i := range 10 {
		broken := n.pooled(-1)
		frame := broken.frame(broken.request(at(0, "never completed")))
		broken.transmit(frame[:len(frame)-8])
		want = append(want, fmt.Sprint(i))
		steady.send(at(0, want[i]))
		broken.close()
		steady.expect(accepted)
	}
	r.expectLog(ledger, 0, want...)
}

func TestOtherClientsThatOpenAsAPoolDoesAreStillToldFromTheirCopies(t *testing.T) {
	for _, version := range []int16{7, 9} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			n := newRig(t, long).node()
			first, second := n.pooled(-1), n.pooled(-1)
			first.version, second.version = version, version
			first.write(at(0, "a"), accepted)
			second.write(at(0, "b"), refused)
		})
	}
}
