package define

import (
	"bytes"

	"penstock/internal/format"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// Parse reads one definition, with the keys and the spellings of the config file,
// from a JSON object. Nothing is expanded from the environment. name stands for
// the text in errors.
func Parse(name string, text []byte) (Definition, error) {
	document, err := strict.ParseJSON(name, text)
	if err != nil {
		return Definition{}, err
	}
	var def Definition
	err = document.Decode(&def, nil)
	return def, err
}

// UnmarshalJSON is Parse.
func (d *Definition) UnmarshalJSON(text []byte) (err error) {
	*d, err = Parse("definition", text)
	return err
}

// MarshalJSON writes what Parse reads.
func (d Definition) MarshalJSON() ([]byte, error) {
	return format.AppendJSON(nil, struct {
		Name           string          `json:"name,omitempty"`
		Source         string          `json:"source,omitempty"`
		Format         string          `json:"format,omitempty"`
		Key            []string        `json:"key,omitempty"`
		KeyFormat      string          `json:"key_format,omitempty"`
		Version        string          `json:"version,omitempty"`
		Joins          JoinDefinitions `json:"join,omitempty"`
		Filter         string          `json:"filter,omitempty"`
		GroupBy        []string        `json:"group_by,omitempty"`
		Select         columns         `json:"select,omitzero"`
		TTL            string          `json:"ttl,omitempty"`
		Conflate       string          `json:"conflate,omitempty"`
		History        string          `json:"history,omitempty"`
		Index          []string        `json:"index,omitempty"`
		Storage        Storage         `json:"storage,omitempty"`
		MaxMemoryBytes int64           `json:"max_memory_bytes,omitempty"`
	}{
		d.Name, string(d.Source), string(d.Format), d.Key, string(d.KeyFormat), d.Version, d.Joins, d.Filter, d.GroupBy, columns(d.Select),
		formatDuration(d.TTL), formatDuration(d.Conflate), formatDuration(d.History), d.Index, d.Storage, d.MaxMemoryBytes,
	})
}

// MarshalJSON writes a single join without a list.
func (j JoinDefinitions) MarshalJSON() ([]byte, error) {
	if len(j) == 1 {
		return format.AppendJSON(nil, j[0])
	}
	return format.AppendJSON(nil, []JoinDefinition(j))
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
