package lease

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"penstock/internal/testkit"
	"penstock/proxy"
)

// probe stands in the chain for the admission's interceptor, and lends a test the next request
// together with its handler, on the connection's loop.
type probe struct {
	proxy.Interceptor
	next chan func(proxy.Handler, *proxy.Request)
}

type probeHandler struct {
	proxy.Handler
	probe *probe
}

func (p *probe) Open(conn *proxy.Conn) proxy.Handler {
	return probeHandler{p.Interceptor.Open(conn), p}
}

func (h probeHandler) Request(r *proxy.Request) proxy.Verdict {
	select {
	case inspect := <-h.probe.next:
		inspect(h.Handler, r)
	default:
	}
	return h.Handler.Request(r)
}

// replay returns a function that offers a request once more, as it came.
func replay(h proxy.Handler, r *proxy.Request) func() {
	unstamped := slices.Clone(r.Body())
	return func() {
		h.Request(r)
		copy(r.Body(), unstamped)
	}
}

// rehearse offers a request, and takes its stamps off again.
func rehearse(h proxy.Handler, r *proxy.Request) proxy.Verdict {
	defer copy(r.Body(), slices.Clone(r.Body()))
	return h.Request(r)
}

// holdMany returns a producer that holds that many partitions, which it took
// in one request.
func holdMany(t testing.TB, partitions int32, version int16) (*node, *producer, *probe) {
	t.Helper()
	kafka := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(partitions, ledger), kfake.SeedTopics(1, open))
	n := startNode(t, kafka, ruleList{{Topic: "led*", Grace: new(time.Duration)}})
	inspector := &probe{Interceptor: n.admission(), next: make(chan func(proxy.Handler, *proxy.Request), 1)}
	n.address = n.Serve(inspector)
	holder := n.idempotent("ann")
	holder.version = version
	batches := []batch{{open, 0, 0, "first"}}
	for partition := range partitions {
		batches = append(batches, batch{ledger, partition, 0, "first"})
	}
	holder.send(batches...)
	holder.expect(make([]int16, len(batches))...)
	return n, holder, inspector
}

func TestAHoldersWriteAllocatesNothing(t *testing.T) {
	for _, version := range []int16{9, 13} {
		_, holder, inspector := holdMany(t, 10, version)
		allocations := make(chan float64, 1)
		inspector.next <- func(h proxy.Handler, r *proxy.Request) {
			// The count is rounded down, which hides other goroutines' few.
			allocations <- testing.AllocsPerRun(50_000, replay(h, r))
		}
		holder.send(at(1, "x"), batch{ledger, 7, 1, "x"}, batch{open, 0, 1, "x"})
		holder.expect(accepted, accepted, accepted)
		if got := <-allocations; got != 0 {
			t.Errorf("version %d: %v allocations", version, got)
		}
	}
}

func TestAHoldersWriteStreamsBeforeItIsComplete(t *testing.T) {
	_, holder, inspector := holdMany(t, 1, 13)
	streams := make(chan bool, 1)
	inspector.next <- func(h proxy.Handler, r *proxy.Request) { streams <- !r.Complete() && rehearse(h, r) == proxy.Forward }
	frame := holder.frame(holder.request(at(1, strings.Repeat("x", 900_000))))
	holder.transmit(frame[:len(frame)-1])
	testkit.Eventually(t, "the begun request to be offered", func() bool { return len(streams) > 0 })
	if !<-streams {
		t.Error("the request had to be complete")
	}
	holder.transmit(frame[len(frame)-1:])
	holder.expect(accepted)
}

func TestMoreLeasesThanFitOneCommandAreTakenAndFreed(t *testing.T) {
	t.Parallel()
	n, holder, _ := holdMany(t, 2000, 13)
	n.awaitMetric("grants_total", 2000)
	holder.close()
	n.awaitEmptyState()
}

func BenchmarkHoldersWrite(b *testing.B) {
	for _, leases := range []int32{10, 10_000} {
		b.Run(fmt.Sprint(leases, " leases"), func(b *testing.B) {
			_, holder, inspector := holdMany(b, leases, 13)
			done := make(chan struct{})
			inspector.next <- func(h proxy.Handler, r *proxy.Request) {
				defer close(done)
				for again := replay(h, r); b.Loop(); {
					again()
				}
			}
			holder.write(at(1, "x"), accepted)
			<-done
		})
	}
}
