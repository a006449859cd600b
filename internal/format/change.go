package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
)

func parseJSON(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the value")
	}
	return value, nil
}

// A change is one value as JSON, before and after. nil is null, or no value.
type change struct {
	from, to any
	// arrays is how many it lies within.
	arrays int
}

func changeOf(shown []byte, to any) (change, error) {
	from, err := parseJSON(shown)
	return change{from: from, to: to}, err
}

// unchanged is false of null, which no stored bytes are needed for.
func (c change) unchanged() bool { return c.to != nil && reflect.DeepEqual(c.from, c.to) }

// members gives the changed object's members. Null has none.
func (c change) members() (map[string]any, error) {
	members, isObject := c.to.(map[string]any)
	if !isObject && c.to != nil {
		return nil, misfit("an object")
	}
	return members, nil
}

func (c change) member(name string) change {
	from, _ := c.from.(map[string]any)
	to, _ := c.to.(map[string]any)
	return change{from[name], to[name], c.arrays}
}

// An elementChange is that of an array's element, which was at index source, or is new if that is -1.
type elementChange struct {
	change
	source int
}

// maxFollowedDepth bounds how often a value is compared for the sake of the arrays around it.
const maxFollowedDepth = 8

// elements follows the elements that have only moved. Any other is taken for a change to the one that was in its place.
func (c change) elements() ([]elementChange, error) {
	from, _ := c.from.([]any)
	to, isArray := c.to.([]any)
	if !isArray && c.to != nil {
		return nil, misfit("an array")
	}
	elements := make([]elementChange, len(to))
	for i := range to {
		if elements[i] = (elementChange{change{nil, to[i], c.arrays + 1}, -1}); i < len(from) {
			elements[i].from, elements[i].source = from[i], i
		}
	}
	if c.arrays >= maxFollowedDepth || c.unchanged() {
		return elements, nil
	}
	text := func(value any) string {
		encoded, _ := json.Marshal(value) // it came from JSON
		return string(encoded)
	}
	places := map[string][]int{}
	for i, element := range from {
		key := text(element)
		places[key] = append(places[key], i)
	}
	for i := range elements {
		if len(from) == len(to) && elements[i].unchanged() {
			continue
		}
		if key := text(to[i]); len(places[key]) > 0 {
			source := places[key][0]
			elements[i].from, elements[i].source, places[key] = from[source], source, places[key][1:]
		}
	}
	return elements, nil
}

// A fieldError says where in the JSON a value does not fit.
type fieldError struct {
	path    string
	problem string
}

func (e *fieldError) Error() string {
	if e.path == "" {
		return "it " + e.problem
	}
	return e.path + " " + e.problem
}

func misfit(want string) error { return &fieldError{problem: "must be " + want} }

func noSuchField(name string) error { return within(name, &fieldError{problem: "is not a field"}) }

// within puts a step before an error's path.
func within(step string, err error) error {
	if inner, ok := errors.AsType[*fieldError](err); ok {
		return &fieldError{"/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(step) + inner.path, inner.problem}
	}
	return err
}

// maxWriteDepth and maxWrittenValues bound the writing of a type that holds itself,
// or whose empty value is vast.
const maxWriteDepth, maxWrittenValues = 2000, maxJSONBytes / 2

var errEndless = errors.New("it would be too large or too deep")
