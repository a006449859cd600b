// Package membership decides who may join a governed group, and defines what
// the control log stores about one. It does no I/O and reads no clock. Its
// functions never change their arguments, so any goroutine may call them.
//
// The broker alone knows who is a member. The stored Group adds what the broker
// lacks: who is on the way in, who came first, and whether a member is alive.
package membership

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

const (
	formatVersion = 1
	// maxMembers bounds a stored group. Further members go unrecorded, and count
	// as the most junior.
	maxMembers = 64
)

// Member is a consumer that is in a group, or has been let through to join it.
type Member struct {
	// ID is empty until the broker has made one.
	ID        string `json:"id,omitempty"`
	Instance  string `json:"instance,omitempty"`
	Principal string `json:"principal,omitempty"`
	Client    string `json:"client,omitempty"`
	Address   string `json:"address,omitempty"`
	// Proxy is the one that the member last spoke through.
	Proxy string `json:"proxy,omitempty"`
	// SessionMillis is zero if unknown, as it always is on KIP-848.
	SessionMillis int32 `json:"session_ms,omitempty"`
	// Reservation is set from before a join is forwarded until the broker lists the
	// member. It keeps others out while the broker's list cannot.
	Reservation string `json:"ticket,omitempty"`
	// A newcomer raises Probes to ask whether the member is alive. A proxy
	// that hears from the member raises Answers to match.
	Probes  int `json:"questions,omitempty"`
	Answers int `json:"answers,omitempty"`
	// Heartbeat is set for a consumer over HTTP, and is new whenever it shows life.
	Heartbeat string `json:"beat,omitempty"`
	// Batch is what such a consumer was last given, as an encoded httpbatch.Batch.
	Batch string `json:"batch,omitempty"`
}

// Probed reports whether a newcomer awaits a sign of life from m.
func (m Member) Probed() bool { return m.Answers < m.Probes }

func (m Member) probeKey() string { return strconv.Itoa(m.Probes) + "?" + m.ID }

// Group holds a group's members in order of seniority.
type Group []Member

type stored struct {
	Version int   `json:"v"`
	Members Group `json:"members"`
}

// Decode reads a stored group. The empty text is the empty group.
func Decode(text string) (Group, error) {
	if text == "" {
		return nil, nil
	}
	var value stored
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return nil, fmt.Errorf("the group's entry in the control log is damaged: %w", err)
	}
	if value.Version != formatVersion {
		return nil, fmt.Errorf("the group's entry in the control log has format %d, and this proxy reads format %d; upgrade it", value.Version, formatVersion)
	}
	return value.Members, nil
}

// Encode is the inverse of Decode.
func (g Group) Encode() (string, error) {
	if len(g) == 0 {
		return "", nil
	}
	text, err := json.Marshal(stored{Version: formatVersion, Members: g})
	return string(text), err
}

// Find returns the member with the given id.
func (g Group) Find(id string) (Member, bool) {
	if at := g.indexOf(id, ""); at >= 0 {
		return g[at], true
	}
	return Member{}, false
}

// Full reports whether g has no room for another member.
func (g Group) Full() bool { return len(g) >= maxMembers }

// Holds reports whether a join is under way with the given reservation.
func (g Group) Holds(reservation string) bool { return g.indexOfReservation(reservation) >= 0 }

// AgeKeys names the reservations, heartbeats and open probes in g, whose ages a View must give.
func (g Group) AgeKeys() []string {
	var keys []string
	for _, member := range g {
		if member.Reservation != "" {
			keys = append(keys, member.Reservation)
		}
		if member.OverHTTP() {
			keys = append(keys, member.Heartbeat)
		}
		if member.Probed() {
			keys = append(keys, member.probeKey())
		}
	}
	return keys
}

func (g Group) indexOf(id, instance string) int {
	return slices.IndexFunc(g, func(m Member) bool { return same(m.ID, id) || same(m.Instance, instance) })
}

func (g Group) indexOfReservation(reservation string) int {
	return slices.IndexFunc(g, func(m Member) bool { return same(m.Reservation, reservation) })
}

// same compares names for which the empty text means "none".
func same(a, b string) bool { return a != "" && a == b }
