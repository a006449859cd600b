package stored

import (
	"fmt"
	"hash/fnv"
	"slices"
)

// maxFormer bounds the former holders that a lease remembers. The oldest goes.
const maxFormer = 64

// fingerprint stands for what isSame compares. Every restart of a writer leaves one
// in each of its leases, so it is short. It is never zero.
func (p Producer) fingerprint() uint32 {
	if p.ID != NoID {
		p.Address, p.ClientID = "", ""
	}
	sum := fnv.New32a()
	_, _ = fmt.Fprintf(sum, "%s\x00%s\x00%s\x00%s\x00%d", p.Principal, p.ClaimTopic, p.Address, p.ClientID, p.ID) // a hash cannot fail
	return max(sum.Sum32(), 1)
}

// rememberHolder notes the holder of a lease that is ending. A plain producer looks
// like its own restart, so it counts only if it did not leave by itself.
func (r *Lease) rememberHolder() {
	r.Forget(r.Holder)
	r.Last = 0
	claims, mark := r.Holder.ClaimTopic != "", r.Holder.fingerprint()
	mayReturn := r.Holder.ID != NoID || r.Interrupted || claims && len(r.Connections) > 0
	if mayReturn {
		r.Former = append(r.Former[max(len(r.Former)+1-maxFormer, 0):], mark)
	}
	if mayReturn || claims {
		r.Last = mark
	}
}

// Remembers reports whether p is a former holder that has not been told so.
func (r *Lease) Remembers(p Producer) bool {
	return r != nil && slices.Contains(r.Former, p.fingerprint())
}

// Forget has p count as a newcomer.
func (r *Lease) Forget(p Producer) {
	mark := p.fingerprint()
	r.Former = slices.DeleteFunc(slices.Clone(r.Former), func(f uint32) bool { return f == mark })
}

// LastHeldBy reports whether the lease is free, and has been nobody's since it was p's.
func (r *Lease) LastHeldBy(p Producer) bool { return r != nil && r.Free && r.Last == p.fingerprint() }

// displaced reports whether an attempt is a former holder's, and the lease has been another's since.
func (r *Lease) displaced(attempt Attempt) bool {
	p := attempt.Producer
	return !attempt.Newcomer && r.Remembers(p) && !r.LastHeldBy(p) && (r.Free || r.Holder.fingerprint() != p.fingerprint())
}
