// Package replay defines the records of the control log and the state that they
// add up to. It does no I/O and reads no clock or config, so every proxy that
// reads the same records has the same state. A Machine belongs to one goroutine;
// a State is immutable and safe for any.
package replay

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"penstock/internal/setting"
)

// Format is the version of the records. A change that makes replay differ must
// raise it.
const Format = 1

// ProxyID names one incarnation of a proxy. Once gone, it never comes back.
type ProxyID string

// Type says what a record does.
type Type string

// The types of record.
const (
	TypeJoin      Type = "join"
	TypeHeartbeat Type = "heartbeat"
	TypeLeave     Type = "leave"
	TypeExpire    Type = "expire"
	TypeCommand   Type = "command"
	TypeSnapshot  Type = "snapshot"
)

// Record is the value of one Kafka record.
type Record struct {
	Format int     `json:"format"`
	Type   Type    `json:"type"`
	Proxy  ProxyID `json:"proxy"`
	// Log is the id of the topic that the record was written for. The first release left it out.
	Log string `json:"log,omitempty"`
	// Sequence rises with each record of a proxy. One that does not is a
	// duplicate or a straggler, and has no effect.
	Sequence int64 `json:"sequence,omitempty"`

	// Read is how far a joining proxy had read.
	Read int64 `json:"read,omitempty"`
	// Profile comes with a join, and with a heartbeat when it has changed.
	Profile *Profile `json:"profile,omitempty"`
	Expire  *Expiry  `json:"expire,omitempty"`
	Command *Command `json:"command,omitempty"`
	Chunk   *Chunk   `json:"chunk,omitempty"`
}

// Profile is what a proxy says about itself.
type Profile struct {
	Address       string  `json:"address"`
	TimeoutMillis int64   `json:"timeout_ms"`
	RunsJobs      bool    `json:"runs_jobs"`
	Fingerprint   string  `json:"fingerprint"`
	Governs       []Scope `json:"governs,omitempty"`
	// Admin is the URL of its HTTP side, and Holds the tables that it answers for, in order. Neither is part of its policy.
	Admin string   `json:"admin,omitempty"`
	Holds []string `json:"holds,omitempty"`
}

// Kind is the way in which a policy governs a name.
type Kind string

// Scope is the names that one policy governs.
type Scope struct {
	Kind    Kind            `json:"kind"`
	Pattern setting.Pattern `json:"pattern"`
}

// Expiry removes a proxy, unless it has written since the given sequence.
type Expiry struct {
	Proxy    ProxyID `json:"proxy"`
	Sequence int64   `json:"sequence"`
}

// Command makes its deletes and then its puts if all of its conditions hold.
type Command struct {
	If     []Condition `json:"if,omitempty"`
	Delete []Text      `json:"delete,omitempty"`
	Put    []Put       `json:"put,omitempty"`
}

// Condition holds if the key has that generation, which is 0 for an absent key.
type Condition struct {
	Key        Text  `json:"key"`
	Generation int64 `json:"generation"`
}

// Put sets a key.
type Put struct {
	Key   Text `json:"key"`
	Value Text `json:"value"`
}

// Text is any bytes. JSON would silently replace those that are not UTF-8, as a
// group id may be, so they and '%' are stored percent-encoded.
type Text string

// MarshalText escapes t.
func (t Text) MarshalText() ([]byte, error) {
	out := make([]byte, 0, len(t))
	for rest := string(t); rest != ""; {
		r, width := utf8.DecodeRuneInString(rest)
		if r == '%' || r == utf8.RuneError && width == 1 {
			out = fmt.Appendf(out, "%%%02X", rest[0])
		} else {
			out = append(out, rest[:width]...)
		}
		rest = rest[width:]
	}
	return out, nil
}

// UnmarshalText undoes MarshalText.
func (t *Text) UnmarshalText(escaped []byte) error {
	plain, err := url.PathUnescape(string(escaped))
	*t = Text(plain)
	return err
}

// Encode gives the stored form of r.
func (r Record) Encode() []byte {
	r.Format = Format
	return encode(r)
}

func encode(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // the stored types hold nothing that JSON cannot express
	}
	return data
}

// ErrForeign marks a record that is no part of the log that holds it, and has no effect.
var ErrForeign = errors.New("it is not a penstock record of this log")

// ErrNewer marks a record of a later format.
var ErrNewer = errors.New("upgrade this proxy")

// Decode reads a record from the topic whose id is log, and refuses any that replay could not apply.
func Decode(data []byte, log string) (Record, error) {
	var header struct {
		Format int    `json:"format"`
		Log    string `json:"log"`
	}
	if err := json.Unmarshal(data, &header); err != nil || header.Format < 1 || header.Log != "" && header.Log != log {
		return Record{}, ErrForeign
	}
	if header.Format > Format {
		return Record{}, fmt.Errorf("it has format %d and this penstock reads up to %d; %w", header.Format, Format, ErrNewer)
	}
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return Record{}, fmt.Errorf("it is damaged: %w", err)
	}
	complete := false
	switch r.Type {
	case TypeJoin:
		complete = r.Profile != nil
	case TypeHeartbeat, TypeLeave:
		complete = true
	case TypeExpire:
		complete = r.Expire != nil
	case TypeCommand:
		complete = r.Command != nil
	case TypeSnapshot:
		complete = r.Chunk != nil && r.Chunk.Index >= 0 && r.Chunk.Index < r.Chunk.Count
	}
	if !complete || strings.TrimSpace(string(r.Proxy)) == "" {
		return Record{}, fmt.Errorf("it is damaged: not a whole record of a known type (%.32q)", r.Type)
	}
	return r, nil
}
