package stored

import (
	"strings"

	"penstock/internal/groups"
)

// Verb is what a Request asks for.
type Verb string

// The verbs.
const (
	// Acknowledge passes Acks on deliveries.
	Acknowledge Verb = "judge"
	// Leave says that Members are leaving of their own will.
	Leave Verb = "leave"
	// Sync asks for a fresh look at the members, for one that is about to read Lanes. If
	// Members names that one, it has joined again of its own will, which is as good as leaving.
	// Places has the offsets in the source that the queue has just committed over someone else's.
	Sync Verb = "sync"
	// Skip says that a member got no answer to its Sync, and begins some lanes at their ends, which
	// are in Positions. Commits has the group's offsets from before that. It is also sent for all lanes when the rule goes.
	Skip Verb = "skip"
	// StartPull asks for a batch, and CancelPull takes back all of it.
	StartPull  Verb = "fill"
	CancelPull Verb = "cancel"
	// Redrive and Purge take the dead letters at Offsets, or else all below Below.
	Redrive Verb = "redrive"
	Purge   Verb = "purge"
	// Reset moves the position in the source.
	Reset Verb = "reset"
)

// Request is one record of the Requests partition.
type Request struct {
	Format int    `json:"format"`
	Verb   Verb   `json:"verb"`
	ID     string `json:"id,omitempty"`

	Acks    []Ack    `json:"verdicts,omitempty"`
	Members []string `json:"members,omitempty"`
	Lanes   []int32  `json:"lanes,omitempty"`

	Count         int   `json:"count,omitempty"`
	TimeoutMillis int64 `json:"timeout_ms,omitempty"`
	Dead          bool  `json:"dead,omitempty"`

	Offsets   []int64         `json:"offsets,omitempty"`
	Below     int64           `json:"below,omitempty"`
	Positions map[int32]int64 `json:"places,omitempty"`
	Commits   map[int32]int64 `json:"commits,omitempty"`
}

// OverHTTP is the Lane of an acknowledgement on a delivery in the HTTP partition.
const OverHTTP = -1

// Ack is about the last delivery below an offset of a lane. Over HTTP, it is
// about the one just below and no other.
type Ack struct {
	Lane   int32          `json:"lane"`
	Below  int64          `json:"below"`
	Type   groups.AckType `json:"word"`
	Reason string         `json:"reason,omitempty"`
	// NotDead has it ignored if the delivery is a dead letter's, to which its sender has shown no right.
	NotDead bool `json:"not_dead,omitempty"`
}

const maxReasonBytes = 1024

// Reason bounds what a consumer says of a failure.
func Reason(text string) string {
	text = strings.TrimSpace(text)
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "?")
}

// ReadMetadata finds a nack or a reject in a commit's metadata.
func ReadMetadata(metadata string) (ack Ack, found bool) {
	// Python's confluent-kafka sends the end of its C string too.
	word, reason, _ := strings.Cut(strings.TrimRight(metadata, "\x00"), ":")
	ack = Ack{Type: groups.AckType(strings.ToLower(strings.TrimSpace(word))), Reason: Reason(reason)}
	return ack, ack.Type == groups.Nack || ack.Type == groups.Reject
}
