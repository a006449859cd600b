package inspect

import (
	"sync/atomic"
	"time"
)

const (
	// looks is how often a watchdog looks within the time that a record has.
	looks = 8
	// Neither is a record's position.
	betweenRecords, stopped = -1, -2
)

// watchdog notices a record that takes too long. It looks now and then, since setting a
// timer for each record would cost a good batch of what judging one does.
type watchdog struct{ position atomic.Int64 }

// startWatchdog calls timeout at most once, on another goroutine.
func startWatchdog(limit time.Duration, timeout func(batch, record int)) *watchdog {
	w := &watchdog{}
	w.position.Store(betweenRecords)
	var watch func(last int64, seen int)
	watch = func(last int64, seen int) {
		time.AfterFunc(max(limit/looks, time.Millisecond), func() {
			switch position := w.position.Load(); {
			case position == stopped:
			case position != last || position == betweenRecords:
				watch(position, 1)
			case seen < looks:
				watch(position, seen+1)
			default:
				timeout(int(position>>32), int(int32(position)))
			}
		})
	}
	watch(betweenRecords, 0)
	return w
}

// enter starts a record's time. With betweenRecords, no record's time runs.
func (w *watchdog) enter(batch, record int) { w.position.Store(int64(batch)<<32 | int64(record)) }

func (w *watchdog) stop() { w.position.Store(stopped) }
