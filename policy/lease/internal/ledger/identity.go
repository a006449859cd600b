package ledger

import (
	"slices"
	"strings"
)

// TokenPrefix opens the principal of a caller of the HTTP API. No Kafka client's has it.
const TokenPrefix = "Token:"

// isSame reports whether a claim comes from a producer that the record knows,
// and whose occupied seats are given.
func isSame(known Producer, seats []Seat, claim Claim) bool {
	p := claim.Producer
	switch {
	case known.Principal != p.Principal || known.Claim != p.Claim:
		// A broker takes any producer id in a batch, so only the principal is proof.
		return false
	case strings.HasPrefix(p.Principal, TokenPrefix):
		// Each proxy writes for a token with a producer id of its own.
		return true
	case sitsIn(known, seats, claim):
		// A client may take a new producer id after an error, and is still itself.
		return true
	case known.ID != NoID || p.ID != NoID:
		return known.ID == p.ID || claim.Vouched && sharesTransactionalID(known, p)
	}
	// Default client ids collide, but only a pool writes to one broker twice over.
	// A claimant may prove to be a pool after it has got its partition.
	pooled := p.Pools && (known.Pools || p.Claim != "")
	twin := !pooled && slices.ContainsFunc(seats, func(s Seat) bool {
		return s.Broker == claim.Seat.Broker || s.Broker < 0 || claim.Seat.Broker < 0
	})
	return known.Address == p.Address && known.ClientID == p.ClientID && !twin
}

// isListed reports whether a claim is a known producer's, and has its seat there.
func isListed(known Producer, seats []Seat, claim Claim) bool {
	return slices.Contains(seats, claim.Seat) && isSame(known, seats, claim)
}

// sitsIn reports whether a claim comes over one of a known producer's connections.
func sitsIn(known Producer, seats []Seat, claim Claim) bool {
	p := claim.Producer
	return known.Principal == p.Principal && known.Claim == p.Claim && known.ClientID == p.ClientID && slices.Contains(seats, claim.Seat)
}

// NeedsVouching reports whether p is the holder if, and only if, its
// transactional id is really its own. A transactional id keeps its producer id
// until the epoch runs out, so this is rare.
func (r *Record) NeedsVouching(p Producer) bool {
	return sharesTransactionalID(r.Holder, p) && r.Holder.ID != p.ID
}

func sharesTransactionalID(known, p Producer) bool {
	return p.TransactionalID != "" && known.TransactionalID == p.TransactionalID && known.Principal == p.Principal
}

// HeldBy reports whether p is r's holder, on whatever connection.
func (r *Record) HeldBy(p Producer) bool {
	return !r.Free && isSame(r.Holder, nil, Claim{Producer: p})
}
