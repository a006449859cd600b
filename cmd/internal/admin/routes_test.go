package admin

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"penstock/feature/api"
)

func TestAFeatureThatClashesWithAnotherIsNamed(t *testing.T) {
	for want, deps := range map[string]Deps{
		`pattern "GET /v1/status"`:    {Routes: []api.Route{{Method: "GET", Path: "/v1/status"}}},
		"describes /v1/status":        {OpenAPI: [][]byte{[]byte("paths: {/v1/status: {}}")}},
		"needs a Method and a Handle": {Routes: []api.Route{{Method: "GET", Path: "/v1/mine"}}},
		"describes Problem":           {OpenAPI: [][]byte{[]byte("components: {responses: {Problem: {}}}")}},
		"the operation getOpenAPI":    {OpenAPI: [][]byte{[]byte("paths: {/v1/mine: {get: {operationId: getOpenAPI}}}")}},
		"the tag mine":                {OpenAPI: [][]byte{[]byte("tags: [{name: mine}]"), []byte("tags: [{name: mine}]")}},
		`such as "200" in quotes`:     {OpenAPI: [][]byte{[]byte("paths: {/v1/mine: {get: {responses: {200: {}}}}}")}},
		"a feature's OpenAPI: yaml":   {OpenAPI: [][]byte{[]byte("paths: [")}},
	} {
		if _, err := Start(Config{Listen: "127.0.0.1:0"}, deps); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFeatureMayAddComponentsOfAnyKind(t *testing.T) {
	document, err := mergeOpenAPI([][]byte{[]byte("components: {parameters: {Mine: {in: query}}}")})
	if err != nil {
		t.Fatal(err)
	}
	if text, err := json.Marshal(document); err != nil || !strings.Contains(string(text), `"parameters":{"Mine":{"in":"query"}}`) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestTheAuditLineOfARouteThatPanicsOrSaysNothingHasItsStatus(t *testing.T) {
	for status, handle := range map[int]func(*api.Call) error{
		http.StatusOK:                  func(*api.Call) error { return nil },
		http.StatusInternalServerError: func(*api.Call) error { panic("in a route") },
	} {
		s, answer := startTestServer(t, Config{}), httptest.NewRecorder()
		s.handler(api.Route{Method: http.MethodPost, Path: "/", Handle: handle})(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost, s.url, nil))
		lines := s.logs.FilterMessage("change requested").All()
		if answer.Code != status || len(lines) != 1 || lines[0].ContextMap()["status"] != int64(status) {
			t.Errorf("got %d and %v, want %d", answer.Code, lines, status)
		}
	}
}

func TestASecretThatIsReplacedDuringItsCallGetsNoTicket(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.with(api.Route{Method: http.MethodPost, Path: "/", Access: api.Reader, Handle: func(c *api.Call) error {
		next := *s.config.Load()
		next.Tokens = []Token{{Name: "viewer", Token: "another-token-0123456789"}}
		s.Configure(next)
		return s.issueTicket(c)
	}}).expect(401, "is not one of", "POST /", readToken)
}
