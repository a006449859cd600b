package lease

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/testkit"
)

// Each writer keeps trying until it has the lease, writes a run of records one
// by one, and leaves. Any overlap of two holders would break up a run.
func TestCompetingWritersRunsLieTogether(t *testing.T) {
	const writers, run = 6, 20
	r := newRig(t, short)
	nodes := []*node{r.node(), r.node()}
	ctx := testkit.Context(t)
	finished := make(chan int, writers)
	var running sync.WaitGroup
	for writer := range writers {
		options := []kgo.Opt{kgo.ClientID(fmt.Sprint("writer", writer)), kgo.RecordPartitioner(kgo.ManualPartitioner())}
		if writer%3 == 0 {
			options = append(options, kgo.DisableIdempotentWrite())
		}
		client := testkit.Client(t, []string{nodes[writer%2].address}, options...)
		running.Go(func() {
			defer client.Close()
			for written := 0; written < run; {
				err := client.ProduceSync(ctx, &kgo.Record{Topic: ledger, Value: fmt.Append(nil, writer, written)}).FirstErr()
				if err == nil {
					written++
				} else if written > 0 || !errors.Is(err, kerr.PolicyViolation) {
					t.Errorf("writer %d, after %d records: %v", writer, written, err)
					return
				}
			}
			finished <- writer
		})
	}
	running.Wait()
	close(finished)
	var want []string
	for writer := range finished {
		for written := range run {
			want = append(want, fmt.Sprint(writer, written))
		}
	}
	r.expectLog(ledger, 0, want...)
	nodes[0].awaitEmptyState()
}
