package buffer

import "slices"

const (
	smallestChunk  = 4 << 10
	idleChunkSlots = 4
)

// Outbox holds the bytes bound for one socket. Usually they are one span of the
// loop's read buffer, written before that is used again; only what the socket
// would not take is copied.
type Outbox struct {
	Memory    *Account
	chunks    []chunk
	owned     int    // unsent bytes in chunks
	borrowed  []byte // follows the chunks
	abandoned bool   // the socket takes no more
}

type chunk struct {
	buffer []byte
	sent   int
}

// Owned counts the unsent bytes that were copied or given.
func (o *Outbox) Owned() int { return o.owned }

// Abandoned reports whether Abandon has been called.
func (o *Outbox) Abandoned() bool { return o.abandoned }

// Empty reports that all has been sent.
func (o *Outbox) Empty() bool { return o.owned == 0 && len(o.borrowed) == 0 }

// Lend adds bytes that stay valid only until Keep is next called.
func (o *Outbox) Lend(b []byte) {
	if o.abandoned || len(b) == 0 {
		return
	}
	if n := len(o.borrowed); n > 0 && cap(o.borrowed)-n >= len(b) && &o.borrowed[:n+1][n] == &b[0] {
		o.borrowed = o.borrowed[:n+len(b)]
		return
	}
	o.Keep()
	o.borrowed = b
}

// Write adds a copy of b.
func (o *Outbox) Write(b []byte) {
	o.Lend(b)
	o.Keep()
}

// Give adds a buffer of the connection's account, and takes charge of it.
func (o *Outbox) Give(buffer []byte) {
	if o.abandoned || len(buffer) < smallestChunk {
		o.Write(buffer)
		o.Memory.Release(buffer)
		return
	}
	o.Keep()
	o.chunks = append(o.chunks, chunk{buffer: buffer})
	o.owned += len(buffer)
}

// Keep copies what was lent.
func (o *Outbox) Keep() {
	b := o.borrowed
	if len(b) == 0 {
		return
	}
	o.borrowed = nil
	o.owned += len(b)
	if n := len(o.chunks); n > 0 && cap(o.chunks[n-1].buffer)-len(o.chunks[n-1].buffer) >= len(b) {
		o.chunks[n-1].buffer = append(o.chunks[n-1].buffer, b...)
		return
	}
	o.chunks = append(o.chunks, chunk{buffer: append(o.Memory.Take(max(len(b), smallestChunk)), b...)})
}

// Front returns the first unsent piece.
func (o *Outbox) Front() []byte {
	if len(o.chunks) == 0 {
		return o.borrowed
	}
	return o.chunks[0].buffer[o.chunks[0].sent:]
}

// Pieces appends the first unsent pieces to into, as far as its capacity goes.
func (o *Outbox) Pieces(into [][]byte) (_ [][]byte, bytes int) {
	for _, c := range o.chunks[:min(len(o.chunks), cap(into))] {
		into = append(into, c.buffer[c.sent:])
		bytes += len(c.buffer) - c.sent
	}
	if len(into) < cap(into) && len(o.borrowed) > 0 {
		into = append(into, o.borrowed)
		bytes += len(o.borrowed)
	}
	return into, bytes
}

// Sent drops the first n bytes.
func (o *Outbox) Sent(n int) {
	if o.owned > 0 {
		n = o.dropOwned(n)
	}
	if o.borrowed = o.borrowed[n:]; len(o.borrowed) == 0 {
		o.borrowed = nil
	}
}

func (o *Outbox) dropOwned(n int) (left int) {
	done := 0
	for ; done < len(o.chunks); done++ {
		c := &o.chunks[done]
		step := min(n, len(c.buffer)-c.sent)
		c.sent += step
		o.owned -= step
		n -= step
		if c.sent < len(c.buffer) {
			break
		}
		o.Memory.Release(c.buffer)
	}
	o.chunks = slices.Delete(o.chunks, 0, done)
	if len(o.chunks) == 0 && cap(o.chunks) > idleChunkSlots {
		o.chunks = nil
	}
	return n
}

// Abandon drops what is unsent, and all that comes later.
func (o *Outbox) Abandon() {
	o.Sent(o.owned + len(o.borrowed))
	o.abandoned = true
}
