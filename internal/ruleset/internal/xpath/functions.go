package xpath

import (
	"math"
	"strings"
	"unicode/utf8"

	"penstock/internal/ruleset/internal/xmldoc"
)

// function is one of the core library's. One that takes 0 or 1 arguments has the context's node for a default.
type function struct {
	least, most int
	needsNodes  bool
	build       func(args []expression) expression
}

var functions = map[string]function{
	"last":     gives(0, 0, ofNumber, func(f focus, _ []expression) float64 { return float64(f.size) }),
	"position": gives(0, 0, ofNumber, func(f focus, _ []expression) float64 { return float64(f.position) }),
	"count":    gives(1, 1, ofNumber, func(f focus, a []expression) float64 { return float64(len(a[0].nodes(f))) }).onNodes(),

	"name":          ofFirstNode((*xmldoc.Node).Name),
	"local-name":    ofFirstNode(func(n *xmldoc.Node) string { return n.Local }),
	"namespace-uri": ofFirstNode(func(n *xmldoc.Node) string { return n.URI }),

	"string":           gives(0, 1, ofText, func(f focus, a []expression) string { return a[0].text(f) }),
	"concat":           gives(2, math.MaxInt, ofText, concat),
	"starts-with":      ofTwoTexts(ofTruth, strings.HasPrefix),
	"contains":         ofTwoTexts(ofTruth, strings.Contains),
	"substring-before": ofTwoTexts(ofText, func(whole, mark string) string { return whole[:max(0, strings.Index(whole, mark))] }),
	"substring-after":  ofTwoTexts(ofText, substringAfter),
	"substring":        gives(2, 3, ofText, substring),
	"string-length":    gives(0, 1, ofNumber, func(f focus, a []expression) float64 { return float64(utf8.RuneCountInString(a[0].text(f))) }),
	"normalize-space":  gives(0, 1, ofText, normalizeSpace),
	"translate":        gives(3, 3, ofText, translate),

	"boolean": gives(1, 1, ofTruth, func(f focus, a []expression) bool { return a[0].truth(f) }),
	"not":     gives(1, 1, ofTruth, func(f focus, a []expression) bool { return !a[0].truth(f) }),
	"true":    gives(0, 0, ofTruth, func(focus, []expression) bool { return true }),
	"false":   gives(0, 0, ofTruth, func(focus, []expression) bool { return false }),
	"lang":    gives(1, 1, ofTruth, lang),

	"number":  gives(0, 1, ofNumber, func(f focus, a []expression) float64 { return a[0].number(f) }),
	"sum":     gives(1, 1, ofNumber, sum).onNodes(),
	"floor":   gives(1, 1, ofNumber, func(f focus, a []expression) float64 { return math.Floor(a[0].number(f)) }),
	"ceiling": gives(1, 1, ofNumber, func(f focus, a []expression) float64 { return math.Ceil(a[0].number(f)) }),
	"round":   gives(1, 1, ofNumber, func(f focus, a []expression) float64 { return round(a[0].number(f)) }),
}

func gives[T any](least, most int, of func(func(focus) T) expression, call func(focus, []expression) T) function {
	return function{least: least, most: most, build: func(args []expression) expression {
		return of(func(f focus) T { return call(f, args) })
	}}
}

func (fn function) onNodes() function {
	fn.needsNodes = true
	return fn
}

func ofFirstNode(get func(*xmldoc.Node) string) function {
	return gives(0, 1, ofText, func(f focus, a []expression) string {
		if nodes := a[0].nodes(f); len(nodes) > 0 {
			return get(nodes[0])
		}
		return ""
	}).onNodes()
}

func ofTwoTexts[T any](of func(func(focus) T) expression, call func(string, string) T) function {
	return gives(2, 2, of, func(f focus, a []expression) T { return call(a[0].text(f), a[1].text(f)) })
}

func concat(f focus, args []expression) string {
	var all strings.Builder
	for _, arg := range args {
		all.WriteString(arg.text(f))
	}
	return all.String()
}

func substringAfter(whole, mark string) string {
	_, after, _ := strings.Cut(whole, mark)
	return after
}

// substring compares positions as numbers, which settles what NaN and the infinities give.
func substring(f focus, args []expression) string {
	from, to, position := round(args[1].number(f)), math.Inf(1), 0.0
	if len(args) == 3 {
		to = from + round(args[2].number(f))
	}
	return strings.Map(func(r rune) rune {
		if position++; position >= from && position < to {
			return r
		}
		return -1
	}, args[0].text(f))
}

func normalizeSpace(f focus, args []expression) string {
	var out strings.Builder
	for word := range strings.FieldsFuncSeq(args[0].text(f), func(r rune) bool { return strings.ContainsRune(xmldoc.Space, r) }) {
		if out.Len() > 0 {
			out.WriteByte(' ')
		}
		out.WriteString(word)
	}
	return out.String()
}

func translate(f focus, args []expression) string {
	replacements, to := map[rune]rune{}, args[2].text(f)
	for _, from := range args[1].text(f) {
		replacement, size := utf8.DecodeRuneInString(to)
		if to = to[size:]; size == 0 {
			replacement = -1
		}
		if _, earlier := replacements[from]; !earlier {
			replacements[from] = replacement
		}
	}
	return strings.Map(func(r rune) rune {
		if replacement, found := replacements[r]; found {
			return replacement
		}
		return r
	}, args[0].text(f))
}

func lang(f focus, args []expression) bool {
	for node := f.node; node != nil && f.spend(len(node.Attributes)); node = node.Parent {
		for _, attribute := range node.Attributes {
			if attribute.URI == xmldoc.XMLNamespace && attribute.Local == "lang" {
				return strings.HasPrefix(strings.ToLower(f.value(attribute))+"-", strings.ToLower(args[0].text(f))+"-")
			}
		}
	}
	return false
}

func sum(f focus, args []expression) (total float64) {
	for _, n := range args[0].numbers(f) {
		total += n
	}
	return total
}

// round takes a half upwards, and keeps the sign of a zero.
func round(n float64) float64 {
	rounded := math.Floor(n)
	if n-rounded >= 0.5 {
		rounded++
	}
	return math.Copysign(rounded, n)
}
