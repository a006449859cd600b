package strict

import (
	"bytes"
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// explainSyntax names the cause, where the parser names a symptom.
func explainSyntax(err error, text []byte) (line int, problem string) {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return 1, "not valid YAML"
	}
	if fault.Stage == yaml.ReaderStage {
		return lineAt(text, fault.Mark.Index), "this line has a control character or is not UTF-8; save the file as UTF-8 text"
	}
	lines := regexp.MustCompile(`\r\n?|\n`).Split(strings.TrimRight(string(text), "\r\n"), -1)
	line = fault.Mark.Line
	if fault.ContextMark.Line > 0 && !strings.Contains(fault.ContextMsg, "block") {
		line = fault.ContextMark.Line // where the unfinished key, quotation or bracket began
	}
	line = min(max(line, 1), len(lines))
	if strings.HasPrefix(fault.Message, "mapping values") {
		// This is how a bracket left open on an earlier line may show.
		earlier := []byte(strings.Join(lines[:line-1], "\n"))
		if err := yaml.Load(earlier, new([]yaml.Node), yaml.WithAllDocuments()); err != nil {
			return explainSyntax(err, earlier)
		}
	}
	causes := []struct{ pattern, fix string }{
		{`^ *\t\s*[^\s#]`, "a tab indents this line; YAML takes only spaces"},
		{`^[^#"']*[\x{A0}\x{200B}\x{3000}]`, "this line has a no-break or zero-width space; retype it with plain spaces"},
		{`^[^#"']*[\[{][^#"']*\$\{`, `inside [ ] or { }, put "${NAME}" in quotes`},
		{`^([^#"']*(:\s|-\s|[\[,]))?\s*(\*(\W|$)|[@%\x60])`, "put a value that starts with *, @, % or ` in quotes, and remove a line that starts with one"},
		{`^\s*(- )?\w+(:[^\s\d]|\s*=|:\d+$)|^\s*\w+( [^:]*)?$`, "write 'key: value', with a colon and then a space"},
	}
	// A line without its colon shows only at the next one.
	for _, suspect := range []int{line, fault.Mark.Line, line - 1} {
		for _, cause := range causes {
			if suspect >= 1 && suspect <= len(lines) && regexp.MustCompile(cause.pattern).MatchString(lines[suspect-1]) {
				return suspect, cause.fix
			}
		}
	}
	if strings.Contains(fault.Message, "unknown anchor") {
		// The parser quotes the name, which may be a password that starts with *.
		return line, "a value starts with '*' but names no anchor; put it in quotes"
	}
	return line, "not valid YAML (" + fault.Message + "); check the indentation, quotes and brackets"
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(max(offset, 0), len(text))], []byte("\n"))
}
