package group

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"penstock/feature/api"
	"penstock/feature/api/apitest"
)

func TestAMoveThatNamesNothingIsRefusedAndNotWidened(t *testing.T) {
	ops := apitest.As(t, server{}.routes(), "ops")
	for _, c := range []struct{ route, body, want string }{
		{"reset", `{"strategy":"to-latest","topic":""}`, "topic is empty"},
		{"skip", `{"topic":""}`, "topic is empty"},
		{"reset", `{"strategy":"to-latest","partitions":[]}`, "partitions is empty"},
		{"reset", `{"strategy":"to-latest","partitions":[1,null]}`, "body.partitions[1] must be a whole number"},
	} {
		ops.Expect(400, c.want, "POST /v1/groups/g/"+c.route+" "+c.body)
	}
}

func TestAGroupCallThatRunsOutOfTimeNamesTheLimit(t *testing.T) {
	late := server{}.withGroup(func(*call) error { return fmt.Errorf("reading the offsets: %w", context.DeadlineExceeded) })
	ops := apitest.As(t, []api.Route{
		{Method: http.MethodGet, Path: "/out-of-time", Handle: func(c *api.Call) error {
			ctx, cancel := context.WithTimeout(c.Request.Context(), 0)
			defer cancel()
			c.Request = c.Request.WithContext(ctx)
			return late(c)
		}},
		{Method: http.MethodGet, Path: "/after-a-shorter-wait", Handle: late},
	}, "ops")
	ops.Expect(503, "reading the offsets: there was no result within admin.timeout", "GET /out-of-time")
	ops.Expect(503, "there was no answer in time", "GET /after-a-shorter-wait")
}
