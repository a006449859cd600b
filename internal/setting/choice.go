package setting

import "strings"

// Choose sets *value to the choice that it spells, or to the first choice if
// it is empty. Letter case, and a hyphen or space for an underscore, are
// forgiven.
func Choose[T ~string](field string, value *T, choices ...T) error {
	if *value == "" {
		*value = choices[0]
		return nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		if spelling(string(choice)) == spelling(string(*value)) {
			*value = choice
			return nil
		}
		names[i] = string(choice)
	}
	return Invalid(field, "%q is not known; use %s", *value, strings.Join(names, " or "))
}

var underscores = strings.NewReplacer("-", "_", " ", "_")

func spelling(text string) string {
	return underscores.Replace(strings.ToLower(strings.TrimSpace(text)))
}
