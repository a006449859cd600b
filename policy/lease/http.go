package lease

import (
	"context"
	"fmt"
	"net/http"
	"strconv"

	"penstock/feature/api"
	"penstock/internal/kafka"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/rules"
	"penstock/policy/lease/internal/stored"
)

// server answers the HTTP routes.
type server struct {
	cluster *kafka.Client
	rules   func() *rules.Set
	list    func() ([]leasing.Status, error)
	revoke  func(ctx context.Context, topic string, partition int32, by string) ([]leasing.Status, error)
}

func (s server) routes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/leases", Access: api.Reader, ACL: api.Describe, Handle: s.listLeases},
		{Method: http.MethodGet, Path: "/v1/leased-topics", Access: api.Reader, ACL: api.Describe, Handle: s.listLeasedTopics},
		{Method: http.MethodDelete, Path: "/v1/leases/{topic}", Access: api.Admin, ACL: api.Alter, Handle: s.revokeLeases},
		{Method: http.MethodDelete, Path: "/v1/leases/{topic}/{partition}", Access: api.Admin, ACL: api.Alter, Handle: s.revokeLeases},
	}
}

func (s server) listLeases(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	all, err := s.list()
	if err != nil {
		return api.Refuse(http.StatusServiceUnavailable, "this proxy does not know the leases just now: %v", err)
	}
	visible, err := api.Listed(c, all, func(l leasing.Status) string { return l.Topic })
	if err != nil {
		return err
	}
	return c.Answer(map[string]any{"leases": visible})
}

// leasedTopic is a topic that exists and has a rule.
type leasedTopic struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Scope      string `json:"scope"`
	Mode       string `json:"mode"`
	Enforce    bool   `json:"enforce"`
	ClaimTopic string `json:"claim_topic,omitempty"`
}

func (s server) listLeasedTopics(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	set, topics := s.rules(), []leasedTopic{}
	if len(set.All) == 0 {
		return c.Answer(map[string]any{"topics": topics})
	}
	all, err := s.cluster.Admin().ListTopics(c.Request.Context())
	if err != nil {
		return api.Refuse(http.StatusServiceUnavailable, "this proxy does not know the topics just now: %s", c.Reason(fmt.Errorf("list the topics: %w", err)))
	}
	for _, found := range all.Sorted() {
		rule := set.Match(found.Topic)
		if rule == nil || found.Err != nil || set.ByClaimTopic[found.Topic] != nil || s.cluster.Owns(found.Topic) {
			continue
		}
		scope := scopePartition
		if rule.WholeTopic {
			scope = scopeTopic
		}
		topics = append(topics, leasedTopic{found.Topic, len(found.Partitions), scope, string(rule.Mode), rule.Enforced, rule.ClaimTopic})
	}
	if topics, err = api.Listed(c, topics, func(t leasedTopic) string { return t.Topic }); err != nil {
		return err
	}
	return c.Answer(map[string]any{"topics": topics})
}

func (s server) revokeLeases(c *api.Call) error {
	topic, partition := c.Request.PathValue("topic"), int64(stored.WholeTopic)
	if _, err := c.Parameters(); err != nil {
		return err
	}
	if err := c.AllowTopic(topic); err != nil {
		return err
	}
	where := fmt.Sprintf("the topic %q", topic)
	if text := c.Request.PathValue("partition"); text != "" {
		var err error
		if partition, err = strconv.ParseInt(text, 10, 32); err != nil || partition < 0 {
			return api.Refuse(http.StatusBadRequest, "the partition %q is not a number from 0 up; leave it out to revoke all of the topic's leases", text)
		}
		where = fmt.Sprintf("partition %d of %s", partition, where)
	}
	revoked, err := s.revoke(c.Request.Context(), topic, int32(partition), c.Caller.Name)
	switch {
	case err != nil:
		return api.Refuse(http.StatusServiceUnavailable, "%d leases were revoked, and others may or may not have been: %s; list them before you try again", len(revoked), c.Reason(err))
	case len(revoked) == 0:
		return api.Refuse(http.StatusNotFound, "nobody holds a lease on %s", where)
	}
	return c.Answer(map[string]any{"revoked": revoked})
}
