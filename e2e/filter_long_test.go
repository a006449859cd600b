//go:build kafka && long

package e2e

import (
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// With one topic, the close and the crash are sure to fall in the middle of it.
func TestAGroupEqualsItsModelUnderEachFilterAlone(t *testing.T) {
	t.Parallel()
	for _, topic := range []modelTopic{keepsAll, keepsFew, keepsHead} {
		t.Run(topic.base, func(t *testing.T) {
			suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
				followModel(newFilterModel(t, s, c, 2, topic), c)
			})
		})
	}
}

func TestAFilteredStaticMemberHasNoLag(t *testing.T) {
	commitFollowsHiddenRecords(t, client.StaticMembership|client.Cooperative, client.ConsumerConfig{Protocol: client.CooperativeProtocol, InstanceID: "only"})
}

// A commit or a position that is moved across a change of leader must not look like a truncation.
func TestAFilteredGroupFollowsALeaderMoveInAHiddenRun(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		m := newFilterModel(t, s, c, 1, keepsFew)
		s.Place(s.Name("few"), 0, 1, 2, 3)
		config := m.member(s.StartProxy(modelConfig).Conn())
		m.write()
		first := c.Consumer(t, config)
		m.awaitAll("at first", first)
		s.Place(s.Name("few"), 0, 2, 3, 1)
		m.put(`{"n":0}`)
		m.awaitNoLag(config.Group)
		s.Place(s.Name("few"), 0, 3, 1, 2)
		m.write()
		m.awaitAll("after two moves", first)
		first.Close()
		m.write()
		if repeats := m.awaitAll("in the next member", first, c.Consumer(t, config)); repeats > 0 {
			t.Errorf("%d records came again", repeats)
		}
	})
}
