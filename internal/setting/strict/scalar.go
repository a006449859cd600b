package strict

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
)

func (d *decoder) scalar(node *yaml.Node, target reflect.Value, isSize bool) error {
	if node.Kind != yaml.ScalarNode {
		return fmt.Errorf("expected a single value, not %s; put it in quotes if it is text", describe(node))
	}
	if node.Style == 0 {
		if err := checkPasted(node.Value); err != nil {
			return err
		}
	}
	text, err := expand(node.Value, d.environment)
	if err != nil {
		return err
	}
	return parseScalar(text, target, isSize)
}

// checkPasted catches what a word processor or a chat leaves in a bare value.
// It would silently name another group.
func checkPasted(text string) error {
	if strings.ContainsAny(text, "\u00A0\u202F") {
		return errors.New("the value has a no-break space; retype it, or put it in quotes if that is meant")
	}
	first, _ := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	for _, r := range []rune{first, last} {
		if strings.ContainsRune("“”‘’„", r) {
			return errors.New(`the value has a curly quote at one end; use straight quotes (")`)
		}
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) {
			return fmt.Errorf("the value has an invisible character (%U) at one end; retype it", r)
		}
	}
	return nil
}

// parseScalar goes by the target's type and not by YAML's guess, so that a
// password 0123 or a group named no stays as it was written.
func parseScalar(text string, target reflect.Value, isSize bool) error {
	if custom, ok := reflect.TypeAssert[encoding.TextUnmarshaler](target.Addr()); ok {
		return custom.UnmarshalText([]byte(text))
	}
	if target.Kind() == reflect.String {
		target.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	var number int64
	var err error
	switch {
	case text == "":
		return errors.New("is empty; give a value, or remove the key")
	case target.Kind() == reflect.Bool:
		return parseBool(text, target)
	case target.Type() == reflect.TypeFor[time.Duration]():
		number, err = parseDuration(text)
	case target.CanFloat():
		return parseFloat(text, target)
	case !target.CanInt() && !target.CanUint():
		return fmt.Errorf("a %s cannot be set from a file", target.Type())
	case isSize:
		number, err = parseSize(text)
	default:
		if number, err = strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64); err != nil {
			err = fmt.Errorf("%q is not a whole number, such as 1000", text)
		}
	}
	switch {
	case err != nil:
	case target.CanUint() && number < 0:
		err = errors.New("must not be negative")
	case target.CanUint() && !target.OverflowUint(uint64(number)):
		target.SetUint(uint64(number))
	case target.CanInt() && !target.OverflowInt(number):
		target.SetInt(number)
	default:
		err = fmt.Errorf("%s is too large", text)
	}
	return err
}

func parseFloat(text string, target reflect.Value) error {
	number, err := strconv.ParseFloat(text, target.Type().Bits())
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return fmt.Errorf("%q is not a number, such as 0.5", text)
	}
	target.SetFloat(number)
	return nil
}

func parseBool(text string, target reflect.Value) error {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		target.SetBool(true)
	case "false", "no", "off":
		target.SetBool(false)
	default:
		return fmt.Errorf("%q is not true or false", text)
	}
	return nil
}

func parseDuration(text string) (int64, error) {
	duration, err := time.ParseDuration(text)
	if err == nil {
		return int64(duration), nil
	}
	if _, err := time.ParseDuration(text + "s"); err == nil && unicode.IsDigit(rune(text[len(text)-1])) {
		return 0, fmt.Errorf("%s has no unit; write %[1]ss for seconds or %[1]sms for milliseconds", text)
	}
	return 0, fmt.Errorf("%q is not a duration; write it like 500ms, 10s, 5m or 24h, with no space", text)
}

func parseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(strings.ReplaceAll(text, "_", ""))
	// The library drops commas, which would read 1,5MB as 15 MB.
	if err != nil || strings.Contains(text, ",") || size > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size; write it like 1048576, 512KiB or 100MiB", text)
	}
	if _, bare := strconv.ParseFloat(text, 64); bare == nil && strings.Contains(text, ".") {
		return 0, fmt.Errorf("%s is not a whole number of bytes; remove the point or add a unit", text)
	}
	return int64(size), nil
}
