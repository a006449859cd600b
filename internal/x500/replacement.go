package x500

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	replacementToken = regexp.MustCompile(`(?s)^(?:\\.|\$\d|\$\{\w+\}|[^\\$]+)`)
	groupReference   = regexp.MustCompile(`\$\d`)
)

// piece is some text of a replacement, or a group by its number in a pattern's expressions.
type piece struct {
	text  string
	group int
}

// parseReplacement follows Java's Matcher.appendReplacement.
func parseReplacement(text string, whole *regexp.Regexp) (pieces []piece, err error) {
	groups := whole.NumSubexp() - 1
	// Kafka keeps a reference to a missing group as text, but garbles any after the first.
	missing := 0
	for _, at := range groupReference.FindAllStringIndex(text, -1) {
		if groups == 0 || int(text[at[0]+1]-'0') <= groups {
			continue
		}
		if missing++; missing > 1 || strings.HasSuffix(text[:at[0]], `\`) {
			return nil, fmt.Errorf("the pattern has no group for %s", text[at[0]:at[1]])
		}
	}
	for text != "" {
		token := replacementToken.FindString(text)
		text = text[len(token):]
		switch {
		case token == "":
			return nil, errors.New(`a $ names no group; write $1 for a group, or \$ for the sign`)
		case token[0] == '\\':
			pieces = append(pieces, piece{text: token[1:]})
		case token[0] != '$':
			pieces = append(pieces, piece{text: token})
		case token[1] == '{':
			group := whole.SubexpIndex(token[2 : len(token)-1])
			if group < 0 {
				return nil, fmt.Errorf("the pattern has no group for %s", token)
			}
			pieces = append(pieces, piece{group: group})
		case int(token[1]-'0') <= groups:
			group := int(token[1] - '0')
			for ; text != "" && text[0]-'0' <= 9 && group*10+int(text[0]-'0') <= groups; text = text[1:] {
				group = group*10 + int(text[0]-'0')
			}
			pieces = append(pieces, piece{group: group + 1})
		case groups == 0:
			return nil, fmt.Errorf("the pattern has no group for %s", token)
		default:
			pieces = append(pieces, piece{text: token})
		}
	}
	return pieces, nil
}
