package admission

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/stored"
	"penstock/proxy"
)

// maxRejections bounds the repeats of a write whose stamp keeps being overtaken.
const maxRejections = 32

// Send starts to write an admitted request, returns Park, and later calls done on the
// loop with the broker's error code. Any other verdict means that it has not started.
type Send func(r *proxy.Request, done func(code int16)) proxy.Verdict

// Delivery holds a request while the proxy writes it itself. Nobody else would repeat a
// write with acks=0, so it has that judged, stamped and sent again wherever another
// client would be told to retry. It serves one request after another.
type Delivery struct {
	handler *Handler
	send    Send

	phase      phase
	code       int16
	rejections int
	repeatAt   time.Time
}

type phase uint8

const (
	idle phase = iota
	sent
	answered
	repeating
)

// NewDelivery returns an idle Delivery for the connection.
func (h *Handler) NewDelivery(send Send) *Delivery { return &Delivery{handler: h, send: send} }

// Advance is called at each offer of the request. Until the write has its last result,
// the verdict stands. repeatable says that the request is a plain producer's one batch, for partition, with acks=0.
func (d *Delivery) Advance(r *proxy.Request, partition stored.Resource, repeatable bool) (verdict proxy.Verdict, done bool) {
	if verdict, done = d.step(r, partition, repeatable); verdict != proxy.Park {
		d.phase, d.rejections = idle, 0
	}
	return verdict, done
}

func (d *Delivery) step(r *proxy.Request, partition stored.Resource, repeatable bool) (verdict proxy.Verdict, done bool) {
	switch d.phase {
	case sent:
		return proxy.Park, false
	case answered:
		switch {
		case repeatable && d.handler.stamps.Rejected(partition, d.code) && d.rejections < maxRejections:
			d.rejections++
		case repeatable && d.code == kerr.NotEnoughReplicas.Code:
			d.repeatAt = time.Now().Add(gate.RetryPause)
		default:
			return proxy.Forward, true
		}
		d.handler.stamps.Unstamp(r)
		d.phase = repeating
		fallthrough
	case repeating:
		if pause := time.Until(d.repeatAt); pause > 0 {
			return r.Postpone(pause), false
		}
		if verdict := d.handler.decide(r); verdict != proxy.Forward {
			return verdict, false
		}
	}
	d.phase = sent
	return d.send(r, func(code int16) { d.phase, d.code = answered, code }), false
}
