//go:build kafka && long

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

// The shared transaction cannot end while the sink takes no marker, so its id is stuck.
func TestASinkWhoseBrokerDiesHoldsUpOnlyItsWriters(t *testing.T) {
	s, cluster := suite.BeginAlone(t, kraft.Config{})
	source, out, frail := s.Topic("in", 2), s.Topic("out", 1), s.Topic("frail", 1)
	p := s.StartProxy(`routes: [{name: route-$ID, source: in-$ID, rules: [{all: [PARTITION() = 0], to: {kafka: {topic: frail-$ID}}}, {to: {kafka: {topic: out-$ID}}}]}]`)
	writer, held := newStreamWriter(t, s, source, "").write(1, "before"), []string{"first"}
	awaitHandled(s, p, 1)
	second, err := cluster.Add(2)
	harness.Must(t, err)
	harness.Must(t, second.Start())
	s.Place(frail, 0, 2)
	writer.write(0, held...)
	awaitHandled(s, p, 2, frail)
	second.Kill()
	for i := range 100 {
		held = append(held, fmt.Sprintf("%01000d", i))
	}
	writer.write(0, held[1:]...).write(1, "beside")
	awaitRoute(s, p, "the sink to be down", func(r routeStatus) bool { return strings.Contains(r.Error, "took no write") })
	writer.write(1, "after")
	awaitRoute(s, p, "the other partition", func(r routeStatus) bool { return r.handled() == 4 && r.Lag == 100 })
	harness.Must(t, second.Start())
	awaitHandled(s, p, 104, out, frail)
	expectCommitted(t, s, out, "before", "beside", "after")
	expectCommitted(t, s, frail, held...)
}
