package jsonschema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const maxFaultsShown = 3

// fault is one way in which a field does not fit.
type fault struct {
	path []string
	kind library.ErrorKind
}

// notAmong is the fault of an enum. It is spelled only if it is shown.
type notAmong []any

func (n notAmong) Error() string {
	text, _ := json.Marshal([]any(n)) // it came from JSON
	return fmt.Sprintf("must be one of %.200s", text)
}

// describe names the first few faults by their paths, and calls the empty path whole.
func describe(misfit *library.ValidationError, whole string) string {
	faults := appendFaults(nil, misfit)
	slices.SortStableFunc(faults, func(a, b fault) int { return slices.Compare(a.path, b.path) })
	var shown []string
	for _, f := range faults[:min(len(faults), maxFaultsShown)] {
		shown = append(shown, cmp.Or(pointer(f.path), whole)+" "+reason(f.kind))
	}
	if more := len(faults) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprint("and ", more, " more"))
	}
	return strings.Join(slices.Compact(shown), ", ")
}

// pointer spells a path as RFC 6901 does, with long names cut and control characters escaped.
func pointer(path []string) (text string) {
	for _, name := range path {
		quoted := fmt.Sprintf("%.100q", strings.NewReplacer("~", "~0", "/", "~1").Replace(name))
		text += "/" + quoted[1:len(quoted)-1]
	}
	return text
}

func appendFaults(faults []fault, e *library.ValidationError) []fault {
	members := func(names []string) []fault {
		for _, name := range names {
			faults = append(faults, fault{append(slices.Clip(e.InstanceLocation), name), e.ErrorKind})
		}
		return faults
	}
	switch k := e.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range e.Causes {
			faults = appendFaults(faults, cause)
		}
		return faults
	case *kind.AnyOf, *kind.OneOf:
		if len(e.Causes) > 0 {
			return append(faults, nearestAlternative(e)...)
		}
	case *kind.Required:
		return members(k.Missing)
	case *kind.Dependency:
		return members(k.Missing)
	case *kind.DependentRequired:
		return members(k.Missing)
	case *kind.AdditionalProperties:
		return members(k.Properties)
	case *kind.PropertyNames: // the library goes on to overwrite this one's location
		return append(faults, fault{nil, k})
	}
	return append(faults, fault{e.InstanceLocation, e.ErrorKind})
}

// nearestAlternative gives the faults under the alternative that the writer most likely meant:
// one of the value's own type, and then one whose constants it has.
func nearestAlternative(e *library.ValidationError) (nearest []fault) {
	least, types := 0, &kind.Type{}
	for _, alternative := range e.Causes {
		faults, distance := appendFaults(nil, alternative), 0
		for _, f := range faults {
			distance++
			if k, is := f.kind.(*kind.Type); is && len(f.path) == len(e.InstanceLocation) {
				distance, types.Got, types.Want = distance+1<<20, k.Got, append(types.Want, k.Want...)
			} else if _, is := f.kind.(*kind.Const); is {
				distance += 1 << 10
			}
		}
		if nearest == nil || distance < least {
			nearest, least = faults, distance
		}
	}
	if least > 1<<20 && types.Want != nil {
		slices.Sort(types.Want)
		types.Want = slices.Compact(types.Want)
		return []fault{{e.InstanceLocation, types}}
	}
	return nearest
}

// reason follows a field's path. The library's own words quote values, which must stay out of logs, and round numbers.
func reason(of library.ErrorKind) string {
	switch k := of.(type) {
	case *kind.Format:
		if k.Want == "" { // a validator's meter
			return k.Err.Error()
		}
		return fmt.Sprintf("is not a valid %s: %v", k.Want, k.Err) // in a schema, by its metaschema
	case *kind.Enum:
		return notAmong(k.Want).Error()
	case *kind.Const:
		text, _ := json.Marshal(k.Want) // it came from JSON
		return fmt.Sprintf("must be %.200s", text)
	case *kind.Type:
		return fmt.Sprintf("must be of type %s, not %s", strings.Join(k.Want, " or "), k.Got)
	case *kind.Required, *kind.Dependency, *kind.DependentRequired:
		return "is missing"
	case *kind.AdditionalProperties, *kind.FalseSchema:
		return "is not allowed"
	case *kind.PropertyNames:
		return fmt.Sprintf("has a member named %.100q, which propertyNames does not allow", k.Property)
	case *kind.Pattern:
		return fmt.Sprintf("must match %.200s", k.Want)
	case *kind.Minimum:
		return "must be at least " + decimal(k.Want)
	case *kind.Maximum:
		return "must be at most " + decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be more than " + decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be less than " + decimal(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + decimal(k.Want)
	case *kind.MinLength:
		return fmt.Sprint("must have a length of at least ", k.Want)
	case *kind.MaxLength:
		return fmt.Sprint("must have a length of at most ", k.Want)
	case *kind.OneOf:
		return "fits more than one alternative of oneOf"
	case *kind.Not:
		return `fits what "not" forbids`
	}
	return fmt.Sprintf("does not fit (%.200s)", of.LocalizedString(message.NewPrinter(language.English)))
}

func decimal(number *big.Rat) string {
	places, _ := number.FloatPrec()
	return number.FloatString(places)
}
