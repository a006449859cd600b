package config

import (
	"fmt"
	"strings"

	"penstock/internal/setting"
)

// doubtfulSecrets names the files of secrets that hold more than was probably
// meant. A password may be any bytes, so none is changed or refused.
func (c *Config) doubtfulSecrets() (warnings []string) {
	check := func(key, file string, secret setting.Secret) {
		var oddity string
		switch text := string(secret); {
		case file == "":
			return
		case !setting.IsText([]byte(text)):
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
