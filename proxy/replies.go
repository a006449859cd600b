package proxy

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/tail"
	"penstock/wire"
)

// replies is the direction from the broker to the client.
type replies struct {
	stream
	current Reply
	hiding  *tail.Walker // set while a reply that may end in addresses streams by
}

func (p *replies) busy() bool { return p.out.Owned() > maxUnsentBytes }

func (p *replies) inject() []byte { return p.current.conn.awaiting.takeAnswer() }

func (p *replies) judge() (verdict Verdict) {
	defer p.recoverVerdict(&verdict)
	r, c := &p.current, p.current.conn
	e := c.awaiting.head
	if e == nil || e.answer != nil {
		return p.stream.fail(reasonMalformed, errors.New("a reply came that no request asked for"))
	}
	r.exchange = e
	if e.bareToken {
		return p.judgeBareToken()
	}
	correlationID, length, err := wire.ParseReplyHeader(p.frame[wire.SizeBytes:], e.key, e.version)
	if err != nil {
		return p.badHeader(err)
	}
	if correlationID != e.correlationID {
		return p.stream.fail(reasonMalformed,
			fmt.Errorf("a reply has correlation id %d, and %d was due", correlationID, e.correlationID))
	}
	r.bodyAt = wire.SizeBytes + length
	if e.asker != nil {
		return p.deliverToAsker()
	}
	if c.check != nil && e.key == kmsg.ApiVersions {
		if verdict := c.check.judgeVersions(r); verdict != Forward {
			return verdict
		}
	}
	return p.intercept()
}

func (p *replies) intercept() Verdict {
	e := p.current.exchange
	for last := len(e.watchers) - 1; last >= 0; last-- {
		w := e.watchers[last]
		if w.interest == Whole && !p.complete() {
			return NeedWhole
		}
		switch verdict := w.decide(&p.current); {
		case p.stopped:
			return consumed
		case verdict == Forward:
			e.watchers = e.watchers[:last]
		case verdict == NeedWhole && p.complete():
			return p.stream.fail(reasonMalformed, fmt.Errorf("a %s reply: %w", e.key.Name(), wire.ErrShort))
		case verdict == Park || verdict == NeedWhole:
			return verdict
		default:
			return p.stream.fail(reasonInterceptor, fmt.Errorf(
				"an interceptor gave a %s reply verdict %d; a reply takes Forward, Park, NeedWhole or the result of Close", e.key.Name(), verdict))
		}
	}
	return Forward
}

func (p *replies) deliverToAsker() Verdict {
	if !p.complete() {
		return NeedWhole
	}
	reply, err := p.current.Decode()
	if err != nil {
		return p.stream.fail(reasonMalformed, err)
	}
	p.current.exchange.asker(reply)
	p.current.conn.woken = true
	return consumed
}

func (p *replies) passing(piece []byte) {
	if p.hiding != nil {
		p.hiding.Hide(piece)
	}
}

func (p *replies) opaque() int {
	if p.hiding != nil {
		return p.hiding.Opaque()
	}
	return p.remaining
}

func (p *replies) skipped(n int) {
	if p.hiding != nil {
		p.hiding.Skip(n)
	}
}

func (p *replies) finish() {
	c := p.current.conn
	e := c.awaiting.pop()
	if e.asker == nil && !e.bareToken {
		c.shared.traffic.reply(e.key, p.size, c.shared.now-e.began)
		c.usage.replyBytes += uint64(p.size)
		c.served = c.served || !e.answered && !precedesAuthentication(e.key)
	}
	if p.hiding != nil && !p.hiding.Found() {
		p.fail(reasonMalformed, fmt.Errorf("a %s reply: %w", e.key.Name(), wire.ErrShort))
	}
	if c.login != nil {
		c.login.answered(e)
	}
	p.current.exchange, p.hiding = nil, nil
	c.shared.exchanges.put(e)
}

// fail stops both directions, since no later request could be answered.
func (p *replies) fail(reason closeReason, cause error) {
	c := p.current.conn
	c.end(reason, explainPeer("broker", reason, cause))
	c.requests.stop()
	p.stop()
}

func precedesAuthentication(key kmsg.Key) bool {
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}
