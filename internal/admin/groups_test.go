package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAMoveThatNamesNothingIsRefusedAndNotWidened(t *testing.T) {
	s := startTestServer(t, Config{})
	for _, c := range []struct{ route, body, want string }{
		{"reset", `{"strategy":"to-latest","topic":""}`, "topic is empty"},
		{"skip", `{"topic":""}`, "topic is empty"},
		{"reset", `{"strategy":"to-latest","partitions":[]}`, "partitions is empty"},
		{"reset", `{"strategy":"to-latest","partitions":[1,null]}`, "body.partitions[1] must be a whole number"},
	} {
		answer := httptest.NewRecorder()
		s.http.Handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost, s.url+"/v1/groups/g/"+c.route, strings.NewReader(c.body)))
		if answer.Code != http.StatusBadRequest || !strings.Contains(answer.Body.String(), c.want) {
			t.Errorf("%s %s: got %d %s", c.route, c.body, answer.Code, answer.Body)
		}
	}
}
