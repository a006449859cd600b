package subscription

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/groups/pauses"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/testkit"
	"penstock/policy/subscription/internal/overrides"
)

// freeze leaves all probes of the group's members unanswered, and counts them.
func freeze(t *testing.T, kafka *kfake.Cluster) *atomic.Int32 {
	var asked atomic.Int32
	kafka.ControlKey(kmsg.ConsumerGroupDescribe.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ConsumerGroupDescribeRequest).Groups[0] == group {
			asked.Add(1)
			kafka.SleepControl(func() { <-t.Context().Done() })
		}
		return nil, nil, false
	})
	return &asked
}

func TestAFrozenCoordinatorHoldsUpNoOtherGroupsCleanup(t *testing.T) {
	const other = "audit"
	for name, provoke := range map[string]func(*testing.T, *site, *kfake.Cluster) *atomic.Int32{
		"in a sweep": func(t *testing.T, s *site, kafka *kfake.Cluster) *atomic.Int32 {
			asked := freeze(t, kafka)
			expect(t, "mark", s.overrides.Apply(testkit.Context(t), overrides.Assignments().Set(s.log.State(), group, &overrides.Assignment{})), nil)
			return asked
		},
		"in removing a silent consumer over HTTP": func(t *testing.T, s *site, kafka *kfake.Cluster) *atomic.Int32 {
			_, err := s.pulls.Pull(testkit.Context(t), group, &subscriptions.Rule{Type: subscriptions.Exclusive, AckTimeout: time.Second}, groups.Pull{Consumer: "c", Topics: []string{topic}, Count: 1})
			expect(t, "pull", err, nil)
			return freeze(t, kafka)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kafka := newKafka(t)
			s := newSite(t, kafka, nil, func(timing *timing) {
				if name == "in a sweep" {
					quickSweeps(timing)
				}
			})
			asked := provoke(t, s, kafka)
			testkit.Eventually(t, "the coordinator is asked", func() bool { return asked.Load() > 0 })
			expect(t, "pause", s.overrides.Apply(testkit.Context(t), pauses.All().Set(s.log.State(), other, &pauses.Pause{Phase: pauses.Quiet, Holder: "dead"})), nil)
			testkit.Eventually(t, "the orphaned pause ends", func() bool { return pauses.Of(s.log.State(), other) == nil || asked.Load() > 1 })
			if asked.Load() > 1 {
				t.Fatal("the pause outlasted a request to another group's coordinator")
			}
		})
	}
}
