package bench

import (
	"math"
	"time"
)

const (
	// timerSlack is how late a sleeping sender may wake without the broker being charged for it.
	// Go's timers are good to about a millisecond.
	timerSlack = 2 * time.Millisecond

	// catchUp is how long after the end of a paced run a sender may go on with requests that were due before it.
	catchUp = time.Second

	never = time.Duration(math.MaxInt64 / 2)
)

// schedule decides when one connection's requests go out. Its times count from the end of the warm-up,
// so a request of the warm-up has a negative one.
//
// At a fixed rate every request has its due time from the outset, and its latency counts from then, however long
// it had to wait for earlier ones. So a stall shows in every request that it delayed.
type schedule struct {
	interval float64 // nanoseconds between requests; 0 is flat out
	phase    float64 // the fraction of an interval by which this connection lags the first
	end      time.Duration
	quota    int64

	position int64         // of the next request; 0 is the first that is measured
	woke     time.Duration // no latency counts from before this
}

func newSchedule(config *Config, connection int) schedule {
	s := schedule{end: never, quota: math.MaxInt64, woke: -never}
	connections := int64(config.Connections)
	if config.Duration > 0 {
		s.end = config.Duration
	}
	if config.Requests > 0 {
		s.quota = (config.Requests + connections - 1 - int64(connection)) / connections
	}
	if config.Rate > 0 {
		s.interval = float64(time.Second) * float64(connections) / float64(config.Rate)
		s.phase = float64(connection) / float64(connections)
		s.position = -int64(float64(config.Warmup)/s.interval + s.phase)
	}
	return s
}

// due is when the next request should go out.
func (s *schedule) due(now time.Duration) time.Duration {
	if s.interval == 0 {
		return now
	}
	return s.dueAt(s.position)
}

func (s *schedule) dueAt(position int64) time.Duration {
	return time.Duration((float64(position) + s.phase) * s.interval)
}

func (s *schedule) finished(now time.Duration) bool {
	return s.position >= s.quota || s.due(now) >= s.end || now >= s.end+catchUp
}

// rest is how long a finished sender waits, so that a run that ends by the clock lasts its whole duration.
func (s *schedule) rest(now time.Duration) time.Duration {
	if s.position >= s.quota {
		return 0
	}
	return s.end - now
}

// slept notes that the sender, being ahead, slept until the next request was due and woke at now.
func (s *schedule) slept(now time.Duration) {
	s.woke = min(now, s.due(now)+timerSlack)
}

// take uses up the next request.
func (s *schedule) take(now time.Duration) sentRequest {
	due := s.due(now)
	if s.interval > 0 || due >= 0 {
		s.position++
	}
	return sentRequest{since: max(due, s.woke), measured: due >= 0}
}

// unsent counts the measured requests that were due and never went out, and gives the due times of the first and last.
func (s *schedule) unsent(now time.Duration) (count int64, first, last time.Duration) {
	if s.interval == 0 {
		return 0, 0, 0
	}
	from := max(s.position, 0)
	to := min(s.quota, int64(math.Ceil(float64(min(now, s.end))/s.interval-s.phase)))
	for to > from && s.dueAt(to-1) >= s.end { // rounding
		to--
	}
	return max(to-from, 0), s.dueAt(from), s.dueAt(to - 1)
}

// sentRequest is a request in flight.
type sentRequest struct {
	since    time.Duration // when its latency began
	measured bool
}
