package admin

import (
	"strings"
	"testing"
)

func TestTheConsolesFilesNeedNoTokenAndCarryItsPolicy(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	for path, mediaType := range map[string]string{
		"/": "text/html", "/console/main.js": "text/javascript", "/console/styles/theme.css": "text/css", "/console/icon.svg": "image/svg+xml",
	} {
		header, _ := s.expect(200, "", "GET "+path, "")
		if !strings.HasPrefix(header.Get("Content-Type"), mediaType) || !strings.Contains(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s has the headers %v", path, header)
		}
	}
	for _, path := range []string{"/console/", "/console/styles", "/console/missing.js", "/console/%2e%2e/console.go"} {
		s.expect(404, "the console has no file", "GET "+path, "")
	}
}

func TestACallerLearnsItsOwnRights(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.expect(200, `{"name":"viewer","role":"read","topics":null}`, "GET /v1/whoami", readToken)
	s.expect(200, `{"name":"orders","role":"admin","topics":["orders.*"]}`, "GET /v1/whoami", ordersToken)
	s.expect(403, "held to some topics", "GET /v1/clients", ordersToken)
	s.expect(400, "the most is 10000", "GET /v1/clients?limit=10001", readToken)
}
