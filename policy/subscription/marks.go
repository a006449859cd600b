package subscription

import (
	"strconv"

	"penstock/internal/control"
)

// This file has what the control log holds in order to steer assignments.

// steeringPrefix begins the keys of all that is in this file.
const steeringPrefix = "group/steering/"

// phase is how far a pause has got.
type phase string

const (
	// In a roll call, proxies note the members that they hear from. Nothing else changes.
	rollCall phase = "roll_call"
	// While revoking, members are steered to empty assignments, and may still commit.
	revoking phase = "revoking"
	// Once the group is quiet, its members' commits are refused.
	quiet phase = "quiet"
)

type pause struct {
	Phase phase `json:"phase"`
	// Kept is true if the pause lasts until a resume.
	Kept bool `json:"kept,omitempty"`
	// Holder is the proxy that is at work on the group, and Work names that work.
	Holder control.ProxyID `json:"holder,omitempty"`
	Work   string          `json:"work,omitempty"`
}

func (p *pause) withholds() bool { return p != nil && p.Phase != rollCall }

func pauses() control.Collection[pause] {
	return control.Collection[pause]{Prefix: steeringPrefix + "pause/", Format: 1}
}

// pauseOf takes a pause that it cannot read for one in force.
func pauseOf(state *control.State, group string) *pause {
	found, err := pauses().Get(state, group)
	if err != nil {
		return &pause{Phase: revoking, Kept: true}
	}
	return found
}

// override says that a classic group's last assignment is out of the ordinary.
// Unless it was withheld, the group has yet to rebalance under its rule.
type override struct {
	// Withheld means that every member was given nothing in that Generation.
	Withheld   bool  `json:"withheld,omitempty"`
	Generation int32 `json:"generation,omitempty"`
}

func (o *override) withheld() bool { return o != nil && o.Withheld }

func overrides() control.Collection[override] {
	return control.Collection[override]{Prefix: steeringPrefix + "override/", Format: 1}
}

// note says that a member comes through a proxy. For a KIP-848 member whose
// subscription is blanked at the broker it keeps the real one, which the client
// would not send again.
type note struct {
	Blanked bool     `json:"blanked,omitempty"`
	Topics  []string `json:"topics,omitempty"`
	Regex   string   `json:"regex,omitempty"`
}

func notes() control.Collection[note] {
	return control.Collection[note]{Prefix: steeringPrefix + "member/", Format: 1}
}

func noteName(group, member string) string { return strconv.Quote(group) + member }

func splitNoteName(name string) (group, member string) {
	quoted, _ := strconv.QuotedPrefix(name) // a damaged name is of no group, and is swept away
	group, _ = strconv.Unquote(quoted)
	return group, name[len(quoted):]
}

// opaqueAssignors has, for a group whose assignments cannot be edited, the name of its assignor.
func opaqueAssignors() control.Collection[string] {
	return control.Collection[string]{Prefix: steeringPrefix + "opaque/", Format: 1}
}

// waiter is a consumer that is held outside such a group. It is named like a note, with an id of the proxy's making.
type waiter struct {
	Proxy    control.ProxyID `json:"proxy"`
	Client   string          `json:"client,omitempty"`
	Address  string          `json:"address,omitempty"`
	Instance string          `json:"instance,omitempty"`
	// WasMember puts one that was taken out of the group ahead of those that never got in.
	WasMember bool `json:"was_member,omitempty"`
}

func waiters() control.Collection[waiter] {
	return control.Collection[waiter]{Prefix: steeringPrefix + "waiter/", Format: 1}
}
