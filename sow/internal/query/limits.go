package query

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"penstock/sow/internal/failure"
)

const (
	maxPins   = 256
	maxPinAge = 15 * time.Minute
	maxWait   = 30 * time.Second

	// A heavy query sorts many rows, or reads history, and may hold heavyBytes
	// for each. One that sorts up to lightRows holds lightBytes at most.
	maxHeavy   = 4
	heavyBytes = 64 << 20
	lightRows  = 1000
	lightBytes = 1 << 20
)

// Limits is shared by all of a proxy's readers.
type Limits struct {
	pins, heavy *limiter
	// Readers take turns on half of the cores, so that forwarding keeps the rest.
	// Those that may wait for the schema registry queue apart.
	local, remote scheduler

	pinAge, wait time.Duration
	heavyBytes   int
	scanned      prometheus.Counter
	evaluators   sync.Pool
}

// NewLimits registers its metrics, unless registry is nil.
func NewLimits(registry prometheus.Registerer) *Limits {
	cores := max(runtime.GOMAXPROCS(0)/2, 1)
	l := &Limits{
		pins: newLimiter(maxPins, "queries"), heavy: newLimiter(maxHeavy, "queries that sort many rows or read history"),
		local: scheduler{cores: cores}, remote: scheduler{cores: cores},
		pinAge: maxPinAge, wait: maxWait, heavyBytes: heavyBytes,
	}
	metrics := promauto.With(registry)
	l.scanned = metrics.NewCounter(prometheus.CounterOpts{
		Name: "penstock_sow_query_scanned_rows_total", Help: "Rows that queries, and watchers' snapshots, have looked at.",
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_query_pins", Help: "Snapshots that HTTP readers hold."},
		func() float64 { return float64(len(l.pins.all)) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "penstock_sow_heavy_queries", Help: "Running queries that sort many rows or read history."},
		func() float64 { return float64(len(l.heavy.all)) })
	return l
}

// Pin is the right to hold snapshots, for a time.
type Pin struct {
	limits   *Limits
	releases []func()
	deadline time.Time
	heavy    bool
}

// Pin waits until the limits allow another reader. Take it before the snapshots, and release it after them.
func (l *Limits) Pin(ctx context.Context, tables []string, heavy bool) (*Pin, error) {
	pin, needed := &Pin{limits: l, heavy: heavy}, []*limiter{l.pins}
	if heavy {
		// In this order, a queue of heavy queries keeps no pin from the others.
		needed = []*limiter{l.heavy, l.pins}
	}
	for _, kind := range needed {
		release, err := kind.acquire(ctx, tables, l.wait)
		if err != nil {
			pin.Release()
			return nil, err
		}
		pin.releases = append(pin.releases, release)
	}
	pin.deadline = time.Now().Add(l.pinAge)
	return pin, nil
}

// sortBytes is the memory for one pass of a sort.
func (p *Pin) sortBytes() int {
	if p.heavy {
		return p.limits.heavyBytes
	}
	return lightBytes
}

// Heavy reports whether the plan would take many passes without a heavy pin, if it has to sort.
func (p *Plan) Heavy() bool { return len(p.Order) > 0 && p.end() > lightRows }

// WithDeadline ends ctx when the pin is too old.
func (p *Pin) WithDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadlineCause(ctx, p.deadline, p.errTooOld())
}

// checkAge accepts nil.
func (p *Pin) checkAge() error {
	if p != nil && time.Until(p.deadline) <= 0 {
		return p.errTooOld()
	}
	return nil
}

func (p *Pin) errTooOld() error {
	return failure.Unavailablef("the snapshot was held for %v, which is the most; read faster, or ask for fewer rows", p.limits.pinAge)
}

// Release may be called more than once.
func (p *Pin) Release() {
	for _, release := range p.releases {
		release()
	}
	p.releases = nil
}
