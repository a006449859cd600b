package produce

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/gate"
	"penstock/policy/lease/internal/stored"
)

// Reason is why a request was refused. It is a metric label.
type Reason string

// The reasons. Only a claim is refused as exhausted or lost.
const (
	ReasonHeld        Reason = "held"
	ReasonGrace       Reason = "grace"
	ReasonSequence    Reason = "sequence"
	ReasonUnavailable Reason = "unavailable"
	ReasonInvalid     Reason = "invalid"
	ReasonWaiting     Reason = "waiting"
	ReasonFenced      Reason = "fenced"
	ReasonRevoked     Reason = "revoked"
	ReasonPrincipal   Reason = "principal"
	ReasonIdempotence Reason = "idempotence"
	ReasonTransaction Reason = "transactional_id"
	ReasonExhausted   Reason = "exhausted"
	ReasonLost        Reason = "lost"
)

// Refusal is why one write stops its whole request.
type Refusal struct {
	Reason Reason
	gate.Refusal
}

func refusal(why Reason, code int16, format string, args []any) *Refusal {
	return &Refusal{why, gate.Refusal{Code: code, Message: fmt.Sprintf(format, args...)}}
}

// Final is a refusal that clients do not retry.
func Final(why Reason, format string, args ...any) *Refusal {
	return refusal(why, kerr.PolicyViolation.Code, format, args)
}

// Retry is a refusal that clients retry.
func Retry(why Reason, format string, args ...any) *Refusal {
	return refusal(why, kerr.NotEnoughReplicas.Code, format, args)
}

// Invalid refuses a write that is wrong whoever holds the lease.
func Invalid(code int16, format string, args ...any) *Refusal {
	return refusal(ReasonInvalid, code, format, args)
}

// Unreadable refuses a batch that has an Err.
func Unreadable(cause error) *Refusal {
	return Invalid(kerr.InvalidRecord.Code, "cannot read the batch: %v", cause)
}

// Undecided fails closed.
func Undecided(partition stored.Resource, cause error) *Refusal {
	return Retry(ReasonUnavailable, "Penstock cannot decide who may write to %s: %v", partition, cause)
}

// OutOfOrder refuses a batch that could overtake a refused one.
func OutOfOrder(partition stored.Resource) *Refusal {
	return Retry(ReasonSequence, "an earlier batch for %s may have been refused; send the oldest first", partition)
}
