package strict

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"penstock/internal/setting"
)

// plainText undoes what editors do to a file: UTF-16, a byte-order mark, CRLF,
// and tabs left on empty lines.
func plainText(content []byte) string {
	// UTF-16 of an odd length is cut short, and stays as it is to be refused.
	if converted, err := setting.AsUTF8(content, nil); err == nil && len(content)%2 == 0 {
		content = converted
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(bytes.TrimLeft(content, "\uFEFF")))
	return regexp.MustCompile(`(?m)^ *\t[ \t]*$`).ReplaceAllString(text, "")
}

func notText(line string) bool {
	return !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' })
}

// parseAll returns the documents that are not empty.
func parseAll(text string) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document)
		}
	}
}

// explainSyntax names the cause, where the parser names a symptom.
func explainSyntax(err error, lines []string) (line int, problem string) {
	// The parser's line is that of the enclosing block, or missing. The fault is
	// on the last line of the shortest beginning that fails in the same way.
	at := sort.Search(len(lines)-1, func(last int) bool {
		_, cut := parseAll(strings.Join(lines[:last+1], "\n") + "\n")
		return cut != nil && cut.Error() == err.Error()
	})
	causes := []struct{ pattern, fix string }{
		{`^\s*\x60{3}`, "this is a Markdown fence, pasted with the example; remove it"},
		{`^ *\t`, "a tab indents this line; YAML takes only spaces"},
		{`^[^#"']*[\x{A0}\x{200B}\x{3000}]`, "this line has a no-break or zero-width space; retype it with plain spaces"},
		{`^[^#"']*[\[{][^#"']*\$\{`, `inside [ ] or { }, put "${NAME}" in quotes`},
		{`^[^#"']*(:\s|-\s|[\[,])\s*(\*(\W|$)|[@%\x60])`, "put a value that starts with *, @, % or ` in quotes"},
		{`^\s*(- )?\w+(:[^\s\d]|\s*=|:\d+$)`, "write 'key: value', with a colon and then a space"},
	}
	// A line without its colon shows only at the next one.
	for _, suspect := range []int{at, max(at-1, 0)} {
		for _, cause := range causes {
			if regexp.MustCompile(cause.pattern).MatchString(lines[suspect]) {
				return suspect + 1, cause.fix
			}
		}
	}
	symptom := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(err.Error(), "")
	if strings.Contains(symptom, "unknown anchor") {
		// The parser quotes the name, which may be a password that starts with *.
		return at + 1, "a value starts with '*' but names no anchor; put it in quotes"
	}
	return at + 1, "not valid YAML (" + symptom + "); check the indentation, quotes and brackets"
}
