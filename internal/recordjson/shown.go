package recordjson

import (
	"bytes"
	"encoding/json"
)

// Shown is a record as a command reads it from an answer.
type Shown struct {
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value"`
	Encoding  string          `json:"encoding"`
	Partition int             `json:"partition"`
	Offset    int64           `json:"offset"`
	Timestamp string          `json:"timestamp"`
}

// Text is JSON on one line, or the content of a text or base64 value.
func (r Shown) Text() string {
	var content string
	if r.Encoding != "json" && json.Unmarshal(r.Value, &content) == nil {
		return content
	}
	var line bytes.Buffer
	_ = json.Compact(&line, r.Value) // the decoder has checked it
	return line.String()
}
