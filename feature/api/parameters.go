package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Parameters returns the query string. It refuses a name that is not known or
// is given twice, since a misspelt filter would otherwise select everything.
func (c *Call) Parameters(known ...string) (url.Values, error) {
	query, err := url.ParseQuery(c.Request.URL.RawQuery)
	if err != nil {
		return nil, Refuse(http.StatusBadRequest, "the query string is malformed (%v); percent-encode each value", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case len(known) == 0:
			return nil, Refuse(http.StatusBadRequest, "the parameter %q is not known; this route takes none", name)
		case !slices.Contains(known, name):
			return nil, Refuse(http.StatusBadRequest, "the parameter %q is not known; this route takes %s", name, strings.Join(known, ", "))
		case len(query[name]) > 1:
			return nil, Refuse(http.StatusBadRequest, "the parameter %q is given more than once", name)
		}
	}
	return query, nil
}

// CountParameter gives nil for one that is absent or empty.
func CountParameter(given url.Values, name string) (*int, error) {
	if given.Get(name) == "" {
		return nil, nil
	}
	count, err := strconv.Atoi(given.Get(name))
	if err != nil || count < 0 {
		return nil, Refuse(http.StatusBadRequest, "%s is %q; give a whole number, 0 or more", name, given.Get(name))
	}
	return &count, nil
}

// FlagParameter reads true or false.
func FlagParameter(given url.Values, name string, absent bool) (bool, error) {
	if given.Get(name) == "" {
		return absent, nil
	}
	set, err := strconv.ParseBool(given.Get(name))
	if err != nil {
		return false, Refuse(http.StatusBadRequest, "%s is %q; give true or false", name, given.Get(name))
	}
	return set, nil
}
