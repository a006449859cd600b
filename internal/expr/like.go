package expr

import (
	"strings"
	"unicode/utf8"
)

// likePattern is the parts of a pattern between its % signs.
type likePattern []likePart

// likePart is literal pieces, with one character of any kind between each two.
type likePart []string

// like takes the pattern and, if there is one, the escape character.
func (b builder) like(subject valuer, args []*node) tester {
	escape := ""
	if len(args) == 2 {
		escape = args[1].literal.text
	}
	if source, ok := args[0].literal.Text(); ok {
		matches := compileLike(source, escape).matches
		return func(r *Record) truth { return anyText(r, subject(r), matches) }
	}
	pattern := b.value(args[0])
	return func(r *Record) truth {
		v := subject(r)
		source, ok := pattern(r).Text()
		if !ok || !r.canCompare(v, Text(source)) || !r.work(patternWork*len(source)) {
			return unknown
		}
		return anyText(r, v, compileLike(source, escape).matches)
	}
}

// compileLike takes an escape character at the very end as itself.
func compileLike(source, escape string) (pattern likePattern) {
	var part likePart
	var piece []byte
	for source != "" {
		rest, escaped := strings.CutPrefix(source, escape)
		if escaped = escaped && escape != ""; escaped && rest != "" {
			source = rest
		}
		_, size := utf8.DecodeRuneInString(source)
		switch c := source[0]; {
		case escaped || c != '%' && c != '_':
			piece = append(piece, source[:size]...)
		case c == '_':
			part, piece = append(part, string(piece)), nil
		default:
			pattern, part, piece = append(pattern, append(part, string(piece))), nil, nil
		}
		source = source[size:]
	}
	return append(pattern, append(part, string(piece)))
}

// matches ties the first and last part to the ends, and takes each of the others
// at its earliest place, which never needs to be undone.
func (p likePattern) matches(r *Record, text string) bool {
	text, ok := p[0].cutPrefix(text)
	if !ok || len(p) == 1 {
		return ok && text == ""
	}
	text, ok = p[len(p)-1].cutSuffix(text)
	for i := 1; ok && i < len(p)-1; i++ {
		text, ok = p[i].cutThrough(r, text)
	}
	return ok
}

func (p likePart) cutPrefix(text string) (string, bool) {
	text, ok := strings.CutPrefix(text, p[0])
	for i := 1; ok && i < len(p); i++ {
		_, size := utf8.DecodeRuneInString(text)
		text, ok = strings.CutPrefix(text[size:], p[i])
		ok = ok && size > 0
	}
	return text, ok
}

func (p likePart) cutSuffix(text string) (string, bool) {
	text, ok := strings.CutSuffix(text, p[len(p)-1])
	for i := len(p) - 2; ok && i >= 0; i-- {
		_, size := utf8.DecodeLastRuneInString(text)
		text, ok = strings.CutSuffix(text[:len(text)-size], p[i])
		ok = ok && size > 0
	}
	return text, ok
}

// work is the most that it takes to try the part at one place.
func (p likePart) work() (units int) {
	for _, piece := range p {
		units += patternWork + len(piece)
	}
	return units
}

// cutThrough gives what follows the part's first occurrence.
func (p likePart) cutThrough(r *Record, text string) (string, bool) {
	for work := p.work(); ; {
		at := strings.Index(text, p[0])
		if at < 0 || !r.work(work) {
			return "", false
		}
		if rest, ok := p.cutPrefix(text[at:]); ok || at == len(text) {
			return rest, ok
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		text = text[at+size:]
	}
}
