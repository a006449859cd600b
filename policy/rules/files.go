package rules

import (
	"bytes"
	"errors"
	"regexp"
	"strings"

	"penstock/feature"
	"penstock/internal/setting"
)

// readFiles gives templates, stylesheets and schemas as text, and warns of a template whose lines do not end in LF.
func (s *settings) readFiles(config *feature.Config) func(path string) ([]byte, error) {
	declaresUTF16 := regexp.MustCompile(`\A<\?xml [^>]*encoding *= *["'](?i:utf-16)`)
	return func(path string) ([]byte, error) {
		text, err := config.ReadFile(path)
		if err != nil {
			return nil, err
		}
		// The text is UTF-8 by now, so a body that declared UTF-16 would mislead its reader.
		if !setting.IsText(text) || declaresUTF16.Match(text) {
			return nil, errors.New("the file is not UTF-8 text; save it as UTF-8, and name UTF-8 in any XML declaration")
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
