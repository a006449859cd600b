package lease

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/internal/wake"
	"penstock/policy/lease/internal/claim"
	"penstock/proxy"
)

const (
	claimSweepInterval = time.Second
	// A claim topic that was deleted behind the proxy's back is made again.
	claimCheckInterval = 30 * time.Second
)

// claims serves claim topics with two interceptors around the Manager. The
// first leases a partition of the target and readdresses the request to it, so
// that the Manager judges and stamps an ordinary write. The second lifts that
// write out, since the client's connection leads to the claim topic's leader.
type claims struct {
	manager *Manager
	report  *claimReporter
	places  claim.Places
	// rules is keyed by claim topic.
	rules        atomic.Pointer[map[string]*Rule]
	reconfigured wake.Signal
	// users counts the connections that have used a claim topic. They have to be
	// seen through even if the last rule goes.
	users atomic.Int64
}

func newClaims(m *Manager, deps Deps) *claims {
	c := &claims{manager: m, reconfigured: wake.New()}
	c.report = newClaimReporter(deps.Metrics, c.places.Count)
	c.rules.Store(new(map[string]*Rule))
	return c
}

// Chain returns the interceptors that enforce the rules, claim topics included.
func (m *Manager) Chain() []proxy.Interceptor {
	return []proxy.Interceptor{m.claims, m, claimRelays{m.claims}}
}

func (c *claims) configure(config Config) {
	rules := make(map[string]*Rule)
	var topics []string
	for _, rule := range config {
		if rule.ClaimTopic != "" {
			rules[rule.ClaimTopic], topics = &rule, append(topics, rule.ClaimTopic)
		}
	}
	c.rules.Store(&rules)
	c.manager.cluster.Preserve("lease", topics...)
	c.reconfigured.Send()
}

func (c *claims) find(topic string) *Rule { return (*c.rules.Load())[topic] }

// Wants asks for the requests that can name a claim topic.
func (c *claims) Wants(key kmsg.Key) proxy.Interest {
	switch {
	case key != kmsg.Produce && key != kmsg.AddPartitionsToTxn, len(*c.rules.Load()) == 0 && c.users.Load() == 0:
		return proxy.Ignore
	case key == kmsg.Produce:
		return proxy.Early
	}
	return proxy.Whole
}

// Open returns the claimant of one connection.
func (c *claims) Open(conn *proxy.Conn) proxy.Handler {
	return &claimant{handler: conn.Handler(c.manager).(*trial).handler} // Chain has both
}

// run creates the claim topics and clears the lines of producers that have gone.
func (c *claims) run(ctx context.Context) {
	var due time.Time
	for {
		if !time.Now().Before(due) {
			due = time.Now().Add(c.ensureTopics(ctx))
		}
		if v, ok := c.manager.view(); ok {
			if command := c.places.Sweep(v.state, control.ProxyID(v.self), time.Now()); len(command.Delete) > 0 {
				_, _ = c.manager.log.Apply(ctx, command) // the next round finds what is left
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.reconfigured:
			due = time.Time{}
		case <-time.After(claimSweepInterval):
		}
	}
}

// ensureTopics returns how soon it should be called again.
func (c *claims) ensureTopics(ctx context.Context) time.Duration {
	next := claimCheckInterval
	for topic := range *c.rules.Load() {
		attempt, cancel := context.WithTimeout(ctx, questionTimeout)
		_, err := c.manager.cluster.EnsureTopic(attempt, ClaimTopicSpec(topic))
		cancel()
		if err != nil && ctx.Err() == nil {
			next = claimSweepInterval
			c.report.warnings.Do(func() {
				c.manager.report.logger.Warn("a claim topic is not usable", zap.String("claim_topic", topic), zap.Error(err))
			})
		}
	}
	return next
}

// ClaimTopicSpec has the broker itself turn down records that get around the
// proxy. The size limit just fits a transaction marker, which a coordinator must
// always be able to write; compaction then bars small records that have no key.
// No topic that is in use has that limit, so none is taken over by mistake.
func ClaimTopicSpec(name string) kafka.TopicSpec {
	return kafka.TopicSpec{
		Name: name, Partitions: 1,
		Require: map[string]string{"max.message.bytes": "78"}, Prefer: map[string]string{"cleanup.policy": "compact"},
	}
}

func (r *Rule) claimScopes() []control.Scope {
	if r.ClaimTopic == "" {
		return nil
	}
	return []control.Scope{{Kind: control.ClaimTopic, Pattern: setting.Pattern(r.ClaimTopic)}}
}

// claimNeeds leaves out Write on the producers' transactional ids, which only the
// operator knows.
func (r *Rule) claimNeeds() []kafka.ACL {
	if r.ClaimTopic == "" {
		return nil
	}
	return slices.Concat(
		kafka.TopicACLs(r.ClaimTopic, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationDescribe),
		kafka.TopicACLs(string(r.Topic), kmsg.ACLOperationWrite),
	)
}
