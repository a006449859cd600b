package stored

import (
	"slices"
	"strings"

	"penstock/internal/leased"
)

// isSame reports whether an attempt comes from a producer that the lease knows,
// and whose open connections are given.
func isSame(known Producer, conns []Connection, attempt Attempt) bool {
	p := attempt.Producer
	switch {
	case known.Principal != p.Principal || known.ClaimTopic != p.ClaimTopic:
		// A broker takes any producer id in a batch, so only the principal is proof.
		return false
	case strings.HasPrefix(p.Principal, leased.TokenPrefix), known.isUserOverHTTP() && p.isUserOverHTTP():
		// Each proxy writes for an HTTP caller with a producer id of its own.
		return true
	case comesOver(known, conns, attempt):
		// A client may take a new producer id after an error, and is still itself.
		return true
	case known.ID != NoID || p.ID != NoID:
		return known.ID == p.ID || attempt.Confirmed && sharesTransactionalID(known, p)
	}
	// Default client ids collide, but only a pool writes to one broker twice over.
	// A writer to a claim topic may prove to be a pool after it has got its partition.
	pooled := p.Pools && (known.Pools || p.ClaimTopic != "")
	lookalike := !pooled && slices.ContainsFunc(conns, func(s Connection) bool {
		return s.Broker == attempt.Connection.Broker || s.Broker < 0 || attempt.Connection.Broker < 0
	})
	return known.Address == p.Address && known.ClientID == p.ClientID && !lookalike
}

func (p Producer) isUserOverHTTP() bool {
	return p.ClientID == leased.HTTPClientID && leased.NamesUser(p.Principal)
}

// isListed reports whether an attempt is a known producer's, over a connection that is listed.
func isListed(known Producer, conns []Connection, attempt Attempt) bool {
	return slices.Contains(conns, attempt.Connection) && isSame(known, conns, attempt)
}

// comesOver reports whether an attempt comes over one of a known producer's connections.
func comesOver(known Producer, conns []Connection, attempt Attempt) bool {
	p := attempt.Producer
	return known.Principal == p.Principal && known.ClaimTopic == p.ClaimTopic && known.ClientID == p.ClientID && slices.Contains(conns, attempt.Connection)
}

// NeedsConfirming reports whether p is the holder if, and only if, its
// transactional id is really its own. A transactional id keeps its producer id
// until the epoch runs out, so this is rare.
func (r *Lease) NeedsConfirming(p Producer) bool {
	return sharesTransactionalID(r.Holder, p) && r.Holder.ID != p.ID
}

func sharesTransactionalID(known, p Producer) bool {
	return p.TransactionalID != "" && known.TransactionalID == p.TransactionalID && known.Principal == p.Principal
}

// HeldBy reports whether p is r's holder, on whatever connection.
func (r *Lease) HeldBy(p Producer) bool {
	return !r.Free && isSame(r.Holder, nil, Attempt{Producer: p})
}
