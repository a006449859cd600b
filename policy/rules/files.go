package rules

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"penstock/feature"
)

// readFiles gives templates and stylesheets as text, and notes the templates whose line ends are in doubt.
func (s *settings) readFiles(config *feature.Config) func(path string) ([]byte, error) {
	declaration := regexp.MustCompile(`\A(<\?xml [^>]*encoding *= *["'])((?i:utf-16[bl]e|utf-16))?`)
	return func(path string) ([]byte, error) {
		text, err := config.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) && !declaration.Match(text) {
			return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
		}
		if parts := declaration.FindSubmatch(text); parts != nil && parts[2] != nil {
			text = slices.Concat(parts[1], []byte("UTF-8"), text[len(parts[0]):]) // as it now is
		}
		if !s.isTemplate(path) {
			return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), nil
		}
		// They may be an editor's doing, or what the body needs, as in a mail.
		if bytes.IndexByte(text, '\r') >= 0 {
			config.Warn("the template %s has lines that end in CR or CRLF, and so will the bodies made from it; save it with LF unless that is meant", path)
		}
		return text, nil
	}
}

func (s *settings) isTemplate(path string) bool {
	for _, ruleset := range s.Rulesets {
		for _, action := range ruleset.Actions {
			if action.Template != nil && action.Template.File == path {
				return true
			}
		}
	}
	return false
}
