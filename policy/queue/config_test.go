package queue

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"penstock/internal/groups/subscriptions"
	"penstock/internal/setting"
)

func TestValidateNamesTheMistake(t *testing.T) {
	for want, config := range map[string]subscriptions.Config{
		"[0].group: a group id or a glob is required":            {{}},
		`[1].type: "standby" is not known; use exclusive`:        {{Group: "a"}, {Group: "b", Type: "standby"}},
		"[0].enforce: only an exclusive group":                   {{Group: "a", Type: subscriptions.Failover, Enforce: new(false)}},
		"[0].source: is for the types shared and key_shared":     {{Group: "a", Queue: subscriptions.Queue{Source: "jobs"}}},
		"[0].source: a topic name is required":                   {{Group: "a", Type: subscriptions.Shared}},
		"[0].group: a shared subscription has topics of its own": {{Group: "a*", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "jobs"}}},
		`[0].group: "a b" cannot be part of a topic name`:        {{Group: "a b", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "jobs"}}},
		"[0].max_retries: use 0 to 50":                           {{Group: "a", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "jobs", MaxRetries: new(51)}}},
		"[0].max_backoff: must be at least backoff":              {{Group: "a", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "jobs", MaxBackoff: time.Second}}},
		"[0].source: the subscription would feed itself":         {{Group: "a", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "q.dlq", QueueTopic: "q"}}},
		"[1].queue_topic: the topic jobs.a.dlq belongs to": {
			{Group: "a", Type: subscriptions.Shared, Queue: subscriptions.Queue{Source: "jobs"}}, {Group: "a.dlq", Type: subscriptions.KeyShared, Queue: subscriptions.Queue{Source: "jobs"}},
		},
		`[1].group: "ab" is never reached, because the entry for`: {{Group: "a*"}, {Group: "ab"}},
		`[1].group: "a*" is never reached`:                        {{Group: "*"}, {Group: "a*"}},
		"[0].group: a group id has at most 32767 bytes":           {{Group: setting.Pattern(strings.Repeat("g", 1<<15))}},
	} {
		if err := cmp.Or(config.Validate(), validateQueues(config)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestARuleIsStoredWithItsDefaults(t *testing.T) {
	const want = `{"ack_timeout":"5m0s","backoff":"5s","enforce":true,"group":"mailers","lanes":64,"max_backoff":"15m0s","max_in_flight":1000,` +
		`"max_retries":5,"queue_topic":"jobs.mailers","source":"jobs","start":"latest","type":"shared"}`
	for _, given := range []string{`{"group":"mailers","type":"shared","source":"jobs"}`, want} {
		rule, parseErr := subscriptions.ParseRule([]byte(given))
		invalid := cmp.Or(rule.Validate(nil), validateQueue(&rule, nil))
		if got, err := json.Marshal(rule); errors.Join(parseErr, invalid, err) != nil || string(got) != want {
			t.Errorf("%s became %s (%v)", given, got, errors.Join(parseErr, invalid, err))
		}
	}
}
