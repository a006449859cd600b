package define

import (
	"bytes"

	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// ParseRule reads one rule, with the keys and the spellings of the config file,
// from a JSON object. Nothing is expanded from the environment. name stands for
// the text in errors.
func ParseRule(name string, text []byte) (Rule, error) {
	document, err := strict.ParseJSON(name, text)
	if err != nil {
		return Rule{}, err
	}
	var rule Rule
	err = document.Decode(&rule, nil)
	return rule, err
}

// UnmarshalJSON is ParseRule.
func (r *Rule) UnmarshalJSON(text []byte) (err error) {
	*r, err = ParseRule("definition", text)
	return err
}

// MarshalJSON writes what ParseRule reads.
func (r Rule) MarshalJSON() ([]byte, error) {
	return format.AppendJSON(nil, struct {
		Name           string    `json:"name,omitempty"`
		Source         string    `json:"source,omitempty"`
		Format         string    `json:"format,omitempty"`
		Key            []string  `json:"key,omitempty"`
		KeyFormat      string    `json:"key_format,omitempty"`
		Version        string    `json:"version,omitempty"`
		Join           *JoinRule `json:"join,omitempty"`
		Filter         string    `json:"filter,omitempty"`
		GroupBy        []string  `json:"group_by,omitempty"`
		Select         columns   `json:"select,omitzero"`
		TTL            string    `json:"ttl,omitempty"`
		Conflate       string    `json:"conflate,omitempty"`
		History        string    `json:"history,omitempty"`
		MaxMemoryBytes int64     `json:"max_memory_bytes,omitempty"`
	}{
		r.Name, string(r.Source), string(r.Format), r.Key, string(r.KeyFormat), r.Version, r.Join, r.Filter, r.GroupBy, columns(r.Select),
		spell(r.TTL), spell(r.Conflate), spell(r.History), r.MaxMemoryBytes,
	})
}

// columns is a JSON object in the order of its pairs.
type columns setting.Pairs

func (c columns) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(c))
	for i, column := range c {
		name, _ := format.AppendJSON(nil, column.Key) // a string always encodes
		value, _ := format.AppendJSON(nil, column.Value)
		members[i] = append(append(name, ':'), value...)
	}
	return append(append([]byte("{"), bytes.Join(members, []byte(","))...), '}'), nil
}
