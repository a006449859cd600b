package sessions

import (
	"encoding/base64"
	"strings"
	"testing"
)

func FuzzATokenCanNameOnlyAUser(f *testing.F) {
	for _, claims := range []string{`{"sub":"ann","exp":1e300}`, `{"SUB":"Token:ops"}`, `{"sub":7}`, `[`} {
		f.Add("eyJhbGciOiJub25lIn0." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".")
	}
	f.Fuzz(func(t *testing.T, token string) {
		if IsJWT(token) && strings.ContainsAny(token, "\x01 \n") {
			t.Errorf("%q could add to a SASL message", token)
		}
		if principal, _ := readClaims(token); !strings.HasPrefix(principal, "User:") && principal != "Mechanism:OAUTHBEARER" {
			t.Errorf("%q names %q", token, principal)
		}
	})
}
