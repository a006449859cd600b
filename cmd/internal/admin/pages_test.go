package admin

import (
	"strings"
	"testing"

	"penstock/feature/api"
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

func TestAFeatureThatClashesWithAnotherIsNamed(t *testing.T) {
	for want, deps := range map[string]Deps{
		`pattern "GET /v1/status"`:  {Routes: []api.Route{{Method: "GET", Path: "/v1/status"}}},
		"describes /v1/status":      {OpenAPI: [][]byte{[]byte("paths: {/v1/status: {}}")}},
		"a feature's OpenAPI: yaml": {OpenAPI: [][]byte{[]byte("paths: [")}},
	} {
		if _, err := Start(Config{Listen: "127.0.0.1:0"}, deps); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
