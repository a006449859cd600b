//go:build kafka

package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"penstock/e2e/client"
	"penstock/internal/testkit/fakeaws"
)

func TestKeyedRecordsWaitWhileTheirKinesisStreamIgnoresKeys(t *testing.T) {
	r := beginAWS(t, 1)
	inbox := r.stream(r.Name("out"))
	var restored atomic.Bool
	r.front.Follow(func(call *fakeaws.Call) *fakeaws.Fault {
		if call.Action == "DescribeStreamSummary" && !restored.Load() {
			call.Reply = fakeaws.StreamSummary("AUTO")
		}
		return nil
	})
	r.start(fmt.Sprintf("on_sink_down: {reaction: retry_message, %s}, rules: [{to: {kinesis: out-$ID}}]", briefBackoff))
	r.commit(client.Record{Value: "no key"})
	r.awaitCounts(1, 0, 0)
	r.commit(client.Record{Key: "k", Value: "new"}, client.Record{Key: "k", Value: "filled"})
	awaitRoute(r.Scenario, r.proxy, "the route to meet the keys", func(status routeStatus) bool { return status.Error != "" || status.handled() > 1 })
	r.expect("the stream", inbox.bodies(), []string{"no key"})
	r.awaitTrouble("distribution is AUTO")
	restored.Store(true)
	r.awaitCounts(3, 0, 0)
	r.expect("the stream", inbox.bodies(), []string{"new", "filled"})
}
