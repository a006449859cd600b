package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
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

func TestAGroupCallThatRunsOutOfTimeNamesTheLimit(t *testing.T) {
	s := startTestServer(t, Config{Timeout: time.Second})
	s.with(route{access: reader, handle: func(c *call) error {
		<-c.request.Context().Done()
		return c.explainGroup(fmt.Errorf("reading the offsets: %w", c.request.Context().Err()))
	}}).expect(503, "reading the offsets: there was no result within admin.timeout", "GET /", "")
	s.with(route{access: reader, stream: true, handle: func(c *call) error {
		return c.explainGroup(context.DeadlineExceeded) // of some shorter wait
	}}).expect(503, "there was no answer in time", "GET /", "")
}
