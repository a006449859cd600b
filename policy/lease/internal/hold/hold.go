// Package hold does the waiting for a parked request, and bounds it. A Request
// belongs to its connection's loop, but while it is busy to the work that it waits for.
package hold

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/control"
	"penstock/proxy"
)

const (
	// QuestionTimeout bounds one question to a broker or to the control log.
	QuestionTimeout = 5 * time.Second

	minLimit, maxLimit = 2 * time.Second, 20 * time.Second
	// recheckInterval is how soon a held request notices a reload or an outage.
	recheckInterval = 250 * time.Millisecond
)

// Limit is how long a request may be held: three quarters of its own timeout, within bounds.
func Limit(request *kmsg.ProduceRequest) time.Duration {
	if request.Acks == 0 {
		return maxLimit
	}
	return min(max(time.Duration(request.TimeoutMillis)*time.Millisecond*3/4, minLimit), maxLimit)
}

// Request is the waiting of one request, for one thing at a time. When a wait ends,
// the connection offers the request again.
type Request struct {
	Deadline time.Time
	// Err is why the request cannot be decided.
	Err error

	conn   *proxy.Conn
	log    *control.Log
	ctx    context.Context
	cancel context.CancelFunc
	busy   bool
	// changed is closed once the log differs from what this round has seen.
	changed <-chan struct{}
}

// Begin starts the clock. End must follow.
func Begin(conn *proxy.Conn, log *control.Log, request *kmsg.ProduceRequest) *Request {
	r := &Request{Deadline: time.Now().Add(Limit(request)), conn: conn, log: log}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// End cancels whatever the request waits for.
func (r *Request) End() { r.cancel() }

// Busy reports that a wait has not ended. The request must then be parked again, untouched.
func (r *Request) Busy() bool { return r.busy }

// BeginRound precedes each look at the request. Any wait sends it round again, so this
// is what bounds them all. It leaves time for one question after a full hold.
func (r *Request) BeginRound(now time.Time) {
	r.changed = r.log.Changed()
	if r.Err == nil && now.After(r.Deadline.Add(QuestionTimeout)) {
		r.Err = errors.New("the request could not be decided in time")
	}
}

// Suspend makes the request busy until any goroutine calls resume. finish then runs on the loop.
func (r *Request) Suspend() (resume func(finish func())) {
	r.busy = true
	return func(finish func()) {
		r.conn.Resume(func() {
			r.busy = false
			finish()
		})
	}
}

// Ask runs question on a goroutine of its own, and makes its result Err. question may
// change the request's state, but not the connection's. Ask returns true, for "wait".
func (r *Request) Ask(question func(context.Context) error) bool {
	r.background(QuestionTimeout, func(ctx context.Context) { r.Err = question(ctx) })
	return true
}

// Until waits for the control log to change. It returns false, and does not
// wait, if the given time or the deadline has come.
func (r *Request) Until(end, now time.Time) bool {
	wait := min(end.Sub(now), r.Deadline.Sub(now), recheckInterval)
	if wait <= 0 {
		return false
	}
	r.background(wait, func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-r.changed:
		}
	})
	return true
}

func (r *Request) background(timeout time.Duration, work func(context.Context)) {
	resume := r.Suspend()
	go func() {
		ctx, cancel := context.WithTimeout(r.ctx, timeout)
		defer cancel()
		work(ctx)
		resume(func() {})
	}()
}
