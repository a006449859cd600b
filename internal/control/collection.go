package control

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Collection keeps values of one type under the keys that begin with Prefix, as JSON
// with a format version.
type Collection[T any] struct {
	Prefix string
	Format int
}

type versioned[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// Get gives nil for a name that has no value.
func (s Collection[T]) Get(state *State, name string) (*T, error) {
	entry, found := state.Get(s.Prefix + name)
	if !found {
		return nil, nil
	}
	var stored versioned[T]
	switch err := json.Unmarshal([]byte(entry.Value), &stored); {
	case stored.Format > s.Format:
		return nil, fmt.Errorf("%q in the control log has format %d and this penstock reads up to %d; upgrade this proxy", s.Prefix+name, stored.Format, s.Format)
	case err != nil:
		return nil, fmt.Errorf("%q in the control log is damaged: %w", s.Prefix+name, err)
	}
	return &stored.Value, nil
}

// Set is the package's Set for a value of the collection. Nil deletes it.
func (s Collection[T]) Set(state *State, name string, value *T) Command {
	if value == nil {
		return Set(state, s.Prefix+name, "")
	}
	text, err := json.Marshal(versioned[*T]{s.Format, value})
	if err != nil {
		panic(err) // the stored types hold nothing that JSON cannot express
	}
	return Set(state, s.Prefix+name, string(text))
}

// Names lists the names that have a value, in order.
func (s Collection[T]) Names(state *State) (names []string) {
	for key := range state.Range(s.Prefix) {
		names = append(names, strings.TrimPrefix(key, s.Prefix))
	}
	return names
}
