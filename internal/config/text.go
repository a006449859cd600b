package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"penstock/internal/credential"
	"penstock/internal/setting"
)

// readRuleFiles gives templates and stylesheets as text, and notes the templates whose line ends are in doubt.
func (c *Config) readRuleFiles(read credential.ReadFile) credential.ReadFile {
	declaration := regexp.MustCompile(`\A(<\?xml [^>]*encoding *= *["'])((?i:utf-16[bl]e|utf-16))?`)
	return func(path string) ([]byte, error) {
		text, err := read(path)
		if err != nil {
			return nil, err
		}
		if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) && !declaration.Match(text) {
			return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
		}
		if parts := declaration.FindSubmatch(text); parts != nil && parts[2] != nil {
			text = slices.Concat(parts[1], []byte("UTF-8"), text[len(parts[0]):]) // as it now is
		}
		if !c.isTemplate(path) {
			return []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), nil
		}
		// They may be an editor's doing, or what the body needs, as in a mail.
		doubt := fmt.Sprintf("the template %s has lines that end in CR or CRLF, and so will the bodies made from it; save it with LF unless that is meant", path)
		if bytes.IndexByte(text, '\r') >= 0 && !slices.Contains(c.doubts, doubt) {
			c.doubts = append(c.doubts, doubt)
		}
		return text, nil
	}
}

func (c *Config) isTemplate(path string) bool {
	for _, ruleset := range c.Rules.Rulesets {
		for _, action := range ruleset.Actions {
			if action.Template != nil && action.Template.File == path {
				return true
			}
		}
	}
	return false
}

// doubtfulSecrets names the files of secrets that hold more than was probably
// meant. A password may be any bytes, so none is changed or refused.
func (c *Config) doubtfulSecrets() (warnings []string) {
	check := func(key, file string, secret setting.Secret) {
		var oddity string
		switch text := string(secret); {
		case file == "":
			return
		case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
			oddity = "is not UTF-8 text"
		case strings.ContainsAny(text, "\r\n"):
			oddity = "has several lines"
		case strings.TrimSpace(text) != text:
			oddity = "has a space at one end"
		default:
			return
		}
		warnings = append(warnings, fmt.Sprintf("%s_file %s, and is used as it is", key, oddity))
	}
	if sasl := c.Upstream.Credentials.Identity.SASL; sasl != nil {
		check("upstream.identity.sasl.password", sasl.PasswordFile, sasl.Password)
		check("upstream.identity.sasl.token", sasl.TokenFile, sasl.Token)
		if grant := sasl.ClientCredentials; grant != nil {
			check("upstream.identity.sasl.client_credentials.client_secret", grant.ClientSecretFile, grant.ClientSecret)
		}
	}
	if registry := c.SchemaRegistry; registry != nil {
		check("schema_registry.password", registry.PasswordFile, registry.Password)
		check("schema_registry.token", registry.TokenFile, registry.Token)
	}
	return warnings
}
