package x500

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"penstock/internal/setting"
)

var ruleSyntax = regexp.MustCompile(`^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)

// Rules turn a subject into a principal's name, as Kafka's ssl.principal.mapping.rules
// do. The zero value is DEFAULT. They are safe for any goroutine.
type Rules struct{ list []rule }

// A rule with no pattern is DEFAULT.
type rule struct {
	pattern     *pattern
	replacement []piece
	letterCase  string
}

// ParseRules reads entries that each hold a rule, or several with commas between.
// Kafka skips what does not look like a rule; here that is an error.
func ParseRules(entries []string) (Rules, error) {
	var rules Rules
	for i, entry := range entries {
		list, err := parseEntry(entry)
		if err != nil {
			return Rules{}, setting.Under(err, i)
		}
		rules.list = append(rules.list, list...)
	}
	return rules, nil
}

func parseEntry(entry string) (list []rule, err error) {
	for {
		if entry = strings.TrimLeft(entry, ", \t\r\n"); entry == "" {
			break
		}
		parts := ruleSyntax.FindStringSubmatch(entry)
		if parts == nil {
			return nil, fmt.Errorf("`%s` is not DEFAULT, or RULE:PATTERN/REPLACEMENT/ with an optional L or U; "+
				`write a slash within as \/, and in a YAML list quote a rule that has a comma`, entry)
		}
		parsed := rule{letterCase: parts[3]}
		if strings.HasPrefix(entry, "RULE:") {
			if parsed.pattern, err = compile(parts[1]); err != nil {
				return nil, fmt.Errorf("in the pattern `%s`, %w", parts[1], err)
			}
			if parsed.replacement, err = parseReplacement(parts[2], parsed.pattern.whole); err != nil {
				return nil, fmt.Errorf("in the replacement `%s`, %w", parts[2], err)
			}
		}
		list, entry = append(list, parsed), entry[len(parts[0]):]
	}
	if len(list) == 0 {
		return nil, errors.New("this is empty; give a rule, or DEFAULT")
	}
	return list, nil
}

// Apply gives the name, without "User:", that the first matching rule makes of a subject.
// For the few subjects that Java and Go would read differently, it gives an error.
func (r Rules) Apply(subject string) (name string, err error) {
	if len(r.list) == 0 {
		return subject, nil
	}
	for _, rule := range r.list {
		if rule.pattern == nil {
			return subject, nil
		}
		name, matched, err := rule.apply(subject)
		if err != nil {
			return "", fmt.Errorf("principal_rules cannot be applied to the subject %q as Kafka would: %w", subject, err)
		}
		if matched {
			return name, nil
		}
	}
	return "", fmt.Errorf("none of principal_rules matches the subject %q; add a rule for it, or end the list with DEFAULT", subject)
}

func (r rule) apply(subject string) (name string, matched bool, err error) {
	if at := strings.IndexAny(subject, r.pattern.disputed); at >= 0 {
		return "", false, fmt.Errorf("it holds %U", []rune(subject[at:])[0])
	}
	if !r.pattern.whole.MatchString(subject) {
		return "", false, nil
	}
	if name, err = r.pattern.replaceAll(subject, r.replacement); err != nil {
		return "", false, err
	}
	switch r.letterCase {
	case "L":
		if strings.Contains(name, "Σ") { // its lower case depends on where a word ends, which Java finds in its own way
			return "", false, errors.New("/L meets a capital sigma")
		}
		name = cases.Lower(language.English).String(name)
	case "U":
		name = cases.Upper(language.English).String(name)
	}
	return name, true, nil
}
