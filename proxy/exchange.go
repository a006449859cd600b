package proxy

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/buffer"
)

// An exchange is one request and what must happen to its reply.
type exchange struct {
	key           kmsg.Key
	version       int16
	correlationID int32
	expectsReply  bool
	bareToken     bool // SASL after a v0 handshake, with no header either way
	began         time.Duration

	watchers []watcher
	answer   []byte              // the frame that an interceptor answered with
	answered bool                // and it has been taken
	asker    func(kmsg.Response) // set if the request is the proxy's own

	next *exchange
}

type watcher struct {
	decide   func(*Reply) Verdict
	interest Interest
}

// exchangeQueue holds the exchanges that await a reply, oldest first. Replies
// leave in this order, whoever makes them.
type exchangeQueue struct {
	head, tail  *exchange
	length      int
	answerBytes int
	memory      *buffer.Account // is charged for the answers that wait
}

func (q *exchangeQueue) push(e *exchange) {
	if q.head == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
	q.length++
	if e.answer != nil {
		q.countAnswer(len(e.answer))
	}
}

func (q *exchangeQueue) countAnswer(bytes int) {
	q.answerBytes += bytes
	q.memory.Add(int64(bytes))
}

func (q *exchangeQueue) abandon() {
	q.countAnswer(-q.answerBytes)
	q.head, q.tail, q.length = nil, nil, 0
}

func (q *exchangeQueue) pop() *exchange {
	e := q.head
	if q.head = e.next; q.head == nil {
		q.tail = nil
	}
	q.length--
	return e
}

// takeAnswer returns the proxy's own answer, if that is the next reply due.
func (q *exchangeQueue) takeAnswer() []byte {
	if q.head == nil || q.head.answer == nil {
		return nil
	}
	answer := q.head.answer
	q.head.answer, q.head.answered = nil, true
	q.countAnswer(-len(answer))
	return answer
}

const maxSpareExchanges = 4096

// exchangePool lets one loop's connections share spare exchanges, so that a
// request allocates nothing and an idle connection holds nothing.
type exchangePool struct {
	spare *exchange
	count int
}

func (p *exchangePool) get() *exchange {
	e := p.spare
	if e == nil {
		return new(exchange)
	}
	p.spare, e.next = e.next, nil
	p.count--
	return e
}

func (p *exchangePool) put(e *exchange) {
	if p.count == maxSpareExchanges {
		return
	}
	clear(e.watchers[:cap(e.watchers)])
	*e = exchange{watchers: e.watchers[:0], next: p.spare}
	p.spare = e
	p.count++
}
