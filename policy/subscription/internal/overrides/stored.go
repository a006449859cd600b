package overrides

import (
	"strconv"

	"penstock/internal/control"
)

// Prefix begins the keys of all that is in this file, and those of pauses.
const Prefix = "group/steering/"

// Assignment says that a classic group's last assignment is out of the ordinary.
// Unless it was withheld, the group has yet to rebalance under its rule.
type Assignment struct {
	// Withheld means that every member was given nothing in that Generation.
	Withheld   bool  `json:"withheld,omitempty"`
	Generation int32 `json:"generation,omitempty"`
}

// IsWithheld is false for nil.
func (a *Assignment) IsWithheld() bool { return a != nil && a.Withheld }

// Assignments has them by group.
func Assignments() control.Collection[Assignment] {
	return control.Collection[Assignment]{Prefix: Prefix + "override/", Format: 1}
}

// Member says that a member comes through a proxy. For a KIP-848 member whose
// subscription is blanked at the broker it keeps the real one, which the client
// would not send again.
type Member struct {
	Blanked bool     `json:"blanked,omitempty"`
	Topics  []string `json:"topics,omitempty"`
	Regex   string   `json:"regex,omitempty"`
}

// Members has them by MemberKey.
func Members() control.Collection[Member] {
	return control.Collection[Member]{Prefix: Prefix + "member/", Format: 1}
}

// MemberKey names a member among those of all groups.
func MemberKey(group, member string) string { return strconv.Quote(group) + member }

func splitMemberKey(name string) (group, member string) {
	quoted, _ := strconv.QuotedPrefix(name) // a damaged name is of no group, and is swept away
	group, _ = strconv.Unquote(quoted)
	return group, name[len(quoted):]
}

// OpaqueAssignors has, for a group whose assignments cannot be edited, the name of its assignor.
func OpaqueAssignors() control.Collection[string] {
	return control.Collection[string]{Prefix: Prefix + "opaque/", Format: 1}
}

// Waiter is a consumer that is held outside such a group. It is named like a Member, with an id of the proxy's making.
type Waiter struct {
	Proxy    control.ProxyID `json:"proxy"`
	Client   string          `json:"client,omitempty"`
	Address  string          `json:"address,omitempty"`
	Instance string          `json:"instance,omitempty"`
	// WasMember puts one that was taken out of the group ahead of those that never got in.
	WasMember bool `json:"was_member,omitempty"`
}

// Waiters has them by MemberKey.
func Waiters() control.Collection[Waiter] {
	return control.Collection[Waiter]{Prefix: Prefix + "waiter/", Format: 1}
}
