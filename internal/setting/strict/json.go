package strict

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// ParseJSON reads one JSON value, which the YAML parser would refuse for a
// surrogate pair or a long key. name stands for it in errors.
func ParseJSON(name string, content []byte) (*Document, error) {
	d := New(name)
	if !utf8.Valid(content) {
		return nil, d.errorAt(1, "this is not UTF-8 text")
	}
	// This bounds the nesting too.
	if err := json.Unmarshal(content, new(json.RawMessage)); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line = lineAt(content, int(syntax.Offset)-1)
		}
		return nil, d.errorAt(line, fmt.Sprintf("not valid JSON (%v)", err))
	}
	reader := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(content)), content: content, line: 1}
	reader.UseNumber()
	d.root = reader.node()
	return d, nil
}

// jsonReader walks text that is known to be valid.
type jsonReader struct {
	*json.Decoder
	content []byte
	line    int
}

func (r *jsonReader) token() json.Token {
	from := r.InputOffset()
	token, _ := r.Token()
	r.line += bytes.Count(r.content[from:r.InputOffset()], []byte("\n"))
	return token
}

func (r *jsonReader) node() *yaml.Node {
	token := r.token()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Tag: "!!str", Style: yaml.DoubleQuotedStyle}
	switch token {
	case nil:
		node.Tag, node.Value = "!!null", "null"
		return node
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	default:
		node.Value = fmt.Sprint(token)
		return node
	}
	for r.More() {
		node.Content = append(node.Content, r.node())
	}
	r.token()
	return node
}
