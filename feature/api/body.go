package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"penstock/internal/rawjson"
)

// Body returns the request's body, which must be one JSON object in UTF-8.
func (c *Call) Body() ([]byte, error) { return c.readBody("") }

// OptionalBody is Body for a route that has no parameters, and defaults for all fields.
func (c *Call) OptionalBody() ([]byte, error) {
	if _, err := c.Parameters(); err != nil {
		return nil, err
	}
	return c.readBody("{}")
}

func (c *Call) readBody(absent string) ([]byte, error) {
	body, err := io.ReadAll(c.Request.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge(tooLarge.Limit)
	} else if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the body did not arrive whole, or not within admin.timeout")
	}
	text := bytes.TrimSpace(body)
	if len(text) == 0 && absent != "" {
		return []byte(absent), nil
	} else if len(text) == 0 {
		return nil, Refuse(http.StatusBadRequest, "the body is empty; send a JSON object")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(json.RawMessage))); ok {
		return nil, Refuse(http.StatusBadRequest, "the body is not JSON: at byte %d, %v", syntax.Offset, syntax)
	}
	switch {
	case !utf8.Valid(body):
		return nil, Refuse(http.StatusBadRequest, "the body is not UTF-8")
	case text[0] != '{':
		return nil, Refuse(http.StatusBadRequest, "the body must be a JSON object")
	}
	return body, nil
}

// LimitBody refuses a body that is over the limit, unread if its length is known.
// The server has called it with admin.max_body_bytes.
func (c *Call) LimitBody(limit int64) error {
	if c.Request.ContentLength > limit {
		c.Header().Set("Connection", "close")
		return bodyTooLarge(limit)
	}
	c.Request.Body = http.MaxBytesReader(c.ResponseWriter, c.Request.Body, limit)
	return nil
}

func bodyTooLarge(limit int64) error {
	return Refuse(http.StatusRequestEntityTooLarge, "the body is over admin.max_body_bytes, which is %d", limit)
}

// Decode reads the body into a pointer to a struct. It refuses a field that is
// unknown, given twice or of the wrong type, and says where it stands. What is
// inside a json.RawMessage, or any type that decodes itself, is not looked at.
func (c *Call) Decode(into any) error { return decodeBody(c.Body, into) }

// DecodeOptional is Decode of an OptionalBody.
func (c *Call) DecodeOptional(into any) error { return decodeBody(c.OptionalBody, into) }

func decodeBody(read func() ([]byte, error), into any) error {
	body, err := read()
	if err != nil {
		return err
	}
	if err := checkFields(rawjson.Trim(rawjson.View(body)), reflect.TypeOf(into), "body"); err != nil {
		return err
	}
	err = json.Unmarshal(body, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Refuse(http.StatusBadRequest, "body.%s must be %s, and is a JSON %s", wrong.Field, describeType(wrong.Type), wrong.Value)
	} else if err != nil {
		return Refuse(http.StatusBadRequest, "the body: %v", err)
	}
	return nil
}

// checkFields refuses what encoding/json lets through: it ignores the case of
// names, keeps the last of two, and makes a zero of a null in a list or a map.
func checkFields(value string, target reflect.Type, path string) error {
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	switch kind := target.Kind(); {
	case reflect.PointerTo(target).Implements(reflect.TypeFor[json.Unmarshaler]()):
	case kind == reflect.Slice && value[0] == '[':
		for i, element := range slices.Collect(rawjson.Elements(value)) {
			if err := checkElement(element, target.Elem(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case (kind == reflect.Struct || kind == reflect.Map) && value[0] == '{':
		return checkMembers(value, target, path)
	}
	return nil
}

// checkElement is checkFields where a null cannot stand for a field that is left out.
func checkElement(value string, target reflect.Type, path string) error {
	holdsNull := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map}, target.Kind())
	if value == "null" && !holdsNull {
		return Refuse(http.StatusBadRequest, "%s must be %s, and is null", path, describeType(target))
	}
	return checkFields(value, target, path)
}

func checkMembers(object string, target reflect.Type, path string) error {
	fields, seen := fieldsOf(target), map[string]bool{}
	for name, member := range rawjson.Members(object) {
		field, known := fields[name]
		check := checkFields
		switch {
		case seen[name]:
			return Refuse(http.StatusBadRequest, "%s has the field %q twice", path, name)
		case target.Kind() == reflect.Map:
			field, check = target.Elem(), checkElement
		case !known:
			return Refuse(http.StatusBadRequest, "%s has the unknown field %q; it takes %s",
				path, name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		seen[name] = true
		if err := check(member, field, path+"."+name); err != nil {
			return err
		}
	}
	return nil
}

// fieldsOf lists a struct's fields by the names in their json tags.
func fieldsOf(target reflect.Type) map[string]reflect.Type {
	if target.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(target) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field.Type
		}
	}
	return fields
}

func describeType(target reflect.Type) string {
	switch target.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	default:
		return "a whole number that fits " + target.Kind().String()
	}
}
