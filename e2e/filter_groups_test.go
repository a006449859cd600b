package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestAFilteredGroupEqualsItsModelThroughClosesCrashesRebalancesAndAKilledProxy(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		followModel(newFilterModel(t, s, c, 2, keepsAll, keepsFew, keepsNone, keepsHead, unfiltered), c)
	})
}

// followModel needs a topic that shows something. It writes six rounds, which is one or more in each codec.
func followModel(m *filterModel, c client.Client) {
	p := m.StartProxy(modelConfig)
	var members []*client.Consumer
	join := func(limit int) *client.Consumer {
		config := m.member(p.Conn())
		config.Limit = limit
		members = append(members, c.Consumer(m.t, config))
		return members[len(members)-1]
	}

	// It has fetched far more than it takes.
	m.write()
	brief := join(3)
	brief.AwaitRecords(3)
	brief.Close()
	first := join(0)
	if repeats := m.awaitAll("after a close in mid-stream", members...); repeats > 0 {
		m.t.Errorf("a clean close made %d records come again", repeats)
	}

	second := join(0)
	m.write()
	m.Until("the second member to have a share", func() bool { return len(second.Assignment()) > 0 })
	m.write()
	m.awaitAll("through a rebalance", members...)
	first.Close()

	// kafka-go drops a record whose commit fails, and gets it again only if no later commit succeeds.
	if m.write(); c.Name == client.KafkaGo {
		m.awaitAll("after a member left", members...)
	}
	p.Kill()
	m.write()
	p.Start()
	m.awaitAll("through a killed proxy", members...)
	m.awaitNoLag(m.Name("readers"))
	second.Close()

	// The proxy moves commits while this one sits on records that it has fetched and not taken.
	m.write()
	stuck := join(3)
	stuck.AwaitRecords(3)
	m.awaitRequests(p, kmsg.Heartbeat, 2)
	m.crash(stuck, m.Name("readers"))
	join(0)
	m.awaitAll("after a crash in mid-stream", members...)
	m.awaitNoLag(m.Name("readers"))
}
