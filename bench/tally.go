package bench

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	longestLatency   = time.Hour
	maxMessageLength = 500
	unsentSteps      = 1000
)

// tally adds up the replies of all connections, and keeps the run's clock.
type tally struct {
	origin time.Time // the end of the warm-up

	mu        sync.Mutex
	totals    Result
	latencies *hdrhistogram.Histogram // nanoseconds
	errors    map[int16]*BrokerError
}

func newTally(warmup time.Duration, description Result) *tally {
	return &tally{
		origin:    time.Now().Add(warmup),
		totals:    description,
		latencies: hdrhistogram.New(1, int64(longestLatency), 3),
		errors:    make(map[int16]*BrokerError),
	}
}

func (t *tally) now() time.Duration { return time.Since(t.origin) }

func (t *tally) add(request sentRequest, reply outcome) {
	now := t.now()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case reply.errorCode != 0:
		t.addError(reply)
	case request.measured:
		t.totals.Requests++
		t.totals.Records += int64(reply.records)
		t.totals.Bytes += int64(reply.bytes)
		t.addLatency(now-request.since, 1)
	}
}

func (t *tally) addLatency(latency time.Duration, count int64) {
	_ = t.latencies.RecordValues(int64(min(max(latency, 1), longestLatency)), count) // fails only out of range
}

func (t *tally) addError(reply outcome) {
	seen := t.errors[reply.errorCode]
	if seen == nil {
		seen = &BrokerError{Code: reply.errorCode, Name: fmt.Sprintf("ERROR_%d", reply.errorCode)}
		if known := kerr.TypedErrorForCode(reply.errorCode); known.Code == reply.errorCode {
			seen.Name = known.Message
		}
		if reply.message != nil {
			seen.Message = fmt.Sprintf("%.*s", maxMessageLength, *reply.message)
		}
		t.errors[reply.errorCode] = seen
	}
	seen.Count++
}

// addUnsent records how long requests that never went out had waited, since leaving them out would flatter the broker.
// Their due times run evenly from first to last.
func (t *tally) addUnsent(count int64, first, last time.Duration) {
	now := t.now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Unsent += count
	steps := min(count, unsentSteps)
	for step := range steps {
		due := first + time.Duration(float64(last-first)*float64(step)/float64(max(steps-1, 1)))
		t.addLatency(now-due, (count+step)/steps)
	}
}

func (t *tally) result() Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	result := t.totals
	if result.Seconds = max(t.now(), 0).Seconds(); result.Seconds > 0 {
		result.RequestsPerSecond = float64(result.Requests) / result.Seconds
		result.RecordsPerSecond = float64(result.Records) / result.Seconds
		result.BytesPerSecond = float64(result.Bytes) / result.Seconds
	}
	result.Latency = summarize(t.latencies)
	result.Errors = make([]BrokerError, 0, len(t.errors))
	for _, seen := range t.errors {
		result.Errors = append(result.Errors, *seen)
	}
	slices.SortFunc(result.Errors, func(a, b BrokerError) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Code, b.Code))
	})
	return result
}

func summarize(latencies *hdrhistogram.Histogram) Latency {
	if latencies.TotalCount() == 0 {
		return Latency{Histogram: []Bucket{}}
	}
	at := func(percentile float64) float64 { return float64(latencies.ValueAtPercentile(percentile)) / 1e3 }
	summary := Latency{
		Min: float64(latencies.Min()) / 1e3, Mean: latencies.Mean() / 1e3, Max: float64(latencies.Max()) / 1e3,
		P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), P9999: at(99.99),
	}
	bound := int64(1)
	for _, bar := range latencies.Distribution() {
		if bar.Count == 0 {
			continue
		}
		// Once begun, the list has no gaps: an empty bucket between two peaks is worth seeing.
		for bar.From > bound*1e3 {
			bound = nextBound(bound)
			if len(summary.Histogram) > 0 {
				summary.Histogram = append(summary.Histogram, Bucket{UpTo: bound})
			}
		}
		if len(summary.Histogram) == 0 {
			summary.Histogram = []Bucket{{UpTo: bound}}
		}
		summary.Histogram[len(summary.Histogram)-1].Count += bar.Count
	}
	return summary
}

// nextBound steps through 1, 2, 5, 10, 20, 50 and so on.
func nextBound(bound int64) int64 {
	leading := bound
	for leading >= 10 {
		leading /= 10
	}
	if leading == 2 {
		return bound / 2 * 5
	}
	return bound * 2
}
