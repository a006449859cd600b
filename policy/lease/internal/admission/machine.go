package admission

// state is where an admission stands. Each offer of the request takes it from parked
// through the checks, until it is parked again, refused or forwarded. Every offer starts
// over, since the rules and the control log may have changed during the wait. What the
// brokers have answered is kept, so no question is asked twice.
type state uint8

const (
	parked state = iota

	// These read the present rules and log. They yield the facts.
	checkingRights
	readingLeases
	planningStamps

	// These rule out every way of being wrong about who the producer or the holder is.
	checkingFence
	confirmingTransaction
	probing
	checkingOrder

	// Another producer stands in the way. These end in a wait or a refusal.
	lockedOut
	leasedToAnother
	inLine
	inGrace

	// Nobody does. These wait for what they change to take effect.
	preparingStamps
	takingLeases
	awaitingEvictions

	refused
	forwarded
)

// event is how the work of a state has ended.
type event uint8

const (
	passed event = iota
	// mustWait means that the request will be offered again.
	mustWait
	// mustRefuse means that a write has a refusal, and nothing is waited for.
	mustRefuse
)

// facts says what is true of at least one write that needs a lease.
type facts struct {
	// By outcome: it would fence the holder, was itself fenced or revoked, meets
	// a connected holder, has to wait its turn, or meets a holder in its grace.
	fences, lockedOut, held, queued, inGrace bool
	// unconfirmed: it is the holder's if the coordinator says so.
	unconfirmed bool
	// lookalike: a connection that is listed for another producer may be its own last one.
	lookalike bool
	// justRefused is true of the connection, whose last probe then still stands.
	justRefused bool
}

// next is the state that follows s. It is the whole order of the checks.
func next(s state, e event, f facts) state {
	switch e {
	case mustWait:
		return parked
	case mustRefuse:
		return refused
	}
	switch s {
	case parked:
		return checkingRights
	case checkingRights:
		return readingLeases
	case readingLeases:
		return planningStamps
	case planningStamps:
		switch {
		case f.lockedOut:
			return lockedOut
		case f.fences:
			return checkingFence
		}
		fallthrough
	case checkingFence:
		switch {
		case f.unconfirmed:
			return confirmingTransaction
		case f.held && !f.justRefused, !f.held && f.lookalike:
			return probing
		}
		fallthrough
	case probing:
		if f.held {
			return leasedToAnother
		}
		return checkingOrder
	case checkingOrder:
		switch {
		case f.queued:
			return inLine
		case f.inGrace:
			return inGrace
		}
		return preparingStamps
	case preparingStamps:
		return takingLeases
	case takingLeases:
		return awaitingEvictions
	case awaitingEvictions:
		return forwarded
	default:
		return refused // no other state lets a request pass
	}
}
