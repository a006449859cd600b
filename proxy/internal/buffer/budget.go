// Package buffer holds the bytes that connections have yet to pass on, and counts
// them against one limit. An Account and an Outbox belong to their connection's
// loop. Any goroutine may use a Budget.
package buffer

import (
	"sync/atomic"

	"github.com/panjf2000/gnet/v2/pkg/pool/byteslice"
)

// Budget counts the bytes that all connections hold in buffers of their own.
// Bytes that stream through a loop's read buffer never touch it.
type Budget struct {
	Limit   int64
	used    atomic.Int64
	holders atomic.Int64
}

// Used is what all connections hold.
func (b *Budget) Used() int64 { return b.used.Load() }

// Holders counts the connections that hold anything.
func (b *Budget) Holders() int64 { return b.holders.Load() }

// Exceeded reports that more than Limit is held.
func (b *Budget) Exceeded() bool { return b.used.Load() > b.Limit }

// Tight reports that more than half of Limit is held.
func (b *Budget) Tight() bool { return b.used.Load() > b.Limit/2 }

// FairShare is what each holder could have. While the budget is exceeded, some
// connection holds more.
func (b *Budget) FairShare() int64 { return b.Limit / max(b.holders.Load(), 1) }

// Account is one connection's part of the budget.
type Account struct {
	Budget *Budget
	used   int64
}

// Used is what the connection holds.
func (a *Account) Used() int64 { return a.used }

// Take returns an empty buffer with room for at least size bytes.
func (a *Account) Take(size int) []byte { return a.Adopt(byteslice.Get(size)[:0]) }

// Adopt starts to count a buffer that nobody else refers to.
func (a *Account) Adopt(buffer []byte) []byte {
	a.Add(int64(cap(buffer)))
	return buffer
}

// CopyOf returns a counted copy of b.
func (a *Account) CopyOf(b []byte) []byte { return append(a.Take(len(b)), b...) }

// Release takes back a counted buffer, which may be nil.
func (a *Account) Release(buffer []byte) {
	if buffer != nil {
		a.Add(-int64(cap(buffer)))
		byteslice.Put(buffer)
	}
}

// Add counts bytes that are held elsewhere, or stops counting them if negative.
func (a *Account) Add(bytes int64) {
	held := a.used > 0
	a.used += bytes
	a.Budget.used.Add(bytes)
	if holds := a.used > 0; holds && !held {
		a.Budget.holders.Add(1)
	} else if held && !holds {
		a.Budget.holders.Add(-1)
	}
}
