package admin

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestALockedServerRefusesEveryRouteButThePublicOnes(t *testing.T) {
	s := startTestServer(t, Config{})
	config := *s.config.Load()
	config.RequireToken()
	s.Configure(config)
	refused := 0
	for _, r := range s.routes() {
		if r.access == anyone {
			continue
		}
		path := strings.NewReplacer("{", "", "...}", "", "}", "").Replace(r.path)
		for _, attempt := range [][2]string{{"", ""}, {"", adminToken}, {"?ticket=" + new(Token).ticket("9999999999"), ""}} {
			got := s.open(r.method+" "+path+attempt[0], attempt[1])
			body, _ := io.ReadAll(got.Body)
			if refused++; got.StatusCode != http.StatusUnauthorized || !strings.Contains(string(body), "add one as admin.tokens") {
				t.Errorf("%s %s%s answers %d %s", r.method, path, attempt[0], got.StatusCode, body)
			}
		}
	}
	if got := s.open("GET /healthz", ""); refused == 0 || got.StatusCode != http.StatusOK {
		t.Errorf("after %d refusals, /healthz answers %d", refused, got.StatusCode)
	}
}
