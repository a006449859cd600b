package setting

import (
	"strings"
	"unicode/utf8"
)

// MaxTopicLength is the longest name that Kafka allows a topic.
const MaxTopicLength = 249

// Pattern is a name, or a glob in which * stands for any run of characters and
// ? for any one. Nothing else is special, since a group id may hold any text.
type Pattern string

// IsGlob reports whether p can match more than one name.
func (p Pattern) IsGlob() bool { return strings.ContainsAny(string(p), "*?") }

// Match reports whether the whole of name fits p. It does not allocate.
func (p Pattern) Match(name string) bool {
	var at, seen int
	star, resume := -1, 0
	for seen < len(name) {
		switch {
		case at < len(p) && p[at] == '*':
			at++
			star, resume = at, seen
		case at < len(p) && p[at] == '?':
			_, width := utf8.DecodeRuneInString(name[seen:])
			at, seen = at+1, seen+width
		case at < len(p) && p[at] == name[seen]:
			at, seen = at+1, seen+1
		case star >= 0:
			_, width := utf8.DecodeRuneInString(name[resume:])
			resume += width
			at, seen = star, resume
		default:
			return false
		}
	}
	return strings.TrimLeft(string(p[at:]), "*") == ""
}

// Covers reports whether p matches every name that other does. Only a * can stand for other's wildcards.
func (p Pattern) Covers(other Pattern) bool {
	return p == other || p.Match(string(other)) && (!other.IsGlob() || !strings.Contains(string(p), "?"))
}

// Overlaps reports whether some name fits both. They are ASCII, as topics' names are.
func (p Pattern) Overlaps(other Pattern) bool {
	if !other.IsGlob() {
		return p.Match(string(other))
	}
	// fits[j] says whether the rest of p overlaps other[j:], and fitted the same for one character less of p.
	fits, fitted := make([]bool, len(other)+1), make([]bool, len(other)+1)
	for i := len(p); i >= 0; i-- {
		fits, fitted = fitted, fits
		for j := len(other); j >= 0; j-- {
			mine, theirs := i < len(p), j < len(other)
			if mine && p[i] == '*' || theirs && other[j] == '*' {
				fits[j] = mine && fitted[j] || theirs && fits[j+1]
			} else {
				fits[j] = mine == theirs && (!mine || fitted[j+1] && (p[i] == other[j] || p[i] == '?' || other[j] == '?'))
			}
		}
	}
	return fits[0]
}

// CheckTopic reports a name that Kafka would refuse for a topic.
func CheckTopic(field, name string) error { return checkTopic(field, name, "") }

// CheckTopicPattern is CheckTopic for a field that may hold a glob.
func CheckTopicPattern(field string, p Pattern) error { return checkTopic(field, string(p), "*?") }

func checkTopic(field, name, alsoAllowed string) error {
	switch {
	case name == "":
		return Invalid(field, "a topic name is required")
	case name == "." || name == "..":
		return Invalid(field, "Kafka does not allow %q as a topic name", name)
	case len(name) > MaxTopicLength:
		return Invalid(field, "a topic name has at most %d characters, and this has %d", MaxTopicLength, len(name))
	}
	for _, r := range name {
		alphanumeric := r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9'
		if !alphanumeric && !strings.ContainsRune("._-"+alsoAllowed, r) {
			return Invalid(field, "%q holds %q; a topic name has only ASCII letters, digits, '.', '_' and '-'", name, r)
		}
	}
	return nil
}
