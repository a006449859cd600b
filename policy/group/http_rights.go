package group

import (
	"cmp"
	"net/http"
	"slices"

	"penstock/feature/api"
	"penstock/internal/groups/registry"
	"penstock/internal/setting"
	"penstock/policy/group/internal/directory"
)

// allowGroup demands that a token cover all of a group's topics, without naming one. A group with
// none could be anybody's. A caller with Kafka credentials is judged by allowPrincipal instead.
func (c *call) allowGroup(topics ...string) error {
	if c.Caller.Kafka != nil || c.Caller.CoversAll() || len(topics) > 0 && c.Allow(topics...) == nil {
		return nil
	}
	return api.Refuse(http.StatusForbidden, "the token %q is held to some topics, and this is not a group of those alone", c.Caller.Name)
}

// allowNamed checks a topic that the call names. Which topic an ACL must be on is known only once the group is.
func (c *call) allowNamed(topic string) error {
	if c.Caller.Kafka == nil {
		return c.AllowTopic(topic)
	}
	if err := setting.CheckTopic("topic", topic); err != nil {
		return api.Refuse(http.StatusBadRequest, "%v", err)
	}
	return nil
}

// topicOperation is what a route asks on a group's topics. Its ACL is what it asks on the group.
func (c *call) topicOperation() api.Operation {
	if c.ACL == api.Describe {
		return api.Describe
	}
	return api.Read
}

// allowPrincipal demands the rights on a group's topics, and on those that the call names. It does not tell of a
// topic that the caller may not describe.
func (c *call) allowPrincipal(g *registry.Group, named []string) error {
	if c.Require(api.Describe, g.AsMembersRead(g.Topics)...) != nil {
		return api.Refuse(http.StatusForbidden, "%s lacks Describe on a topic of this group", c.Caller)
	}
	return c.Require(c.topicOperation(), g.AsMembersRead(slices.Concat(g.Topics, named))...)
}

// allowToDefine demands what it takes to give a group a type, and for a queue to copy its source to new topics.
func (s server) allowToDefine(c *call, g *directory.Group, source string) error {
	if err := c.unrestricted(source, g.Queue.Source); err != nil || c.Caller.Kafka == nil {
		return err
	}
	g.Allow = func(topics ...string) error {
		made := slices.DeleteFunc(topics, func(topic string) bool { return topic == source })
		if err := cmp.Or(c.Require(api.Read, source), c.Require(api.Create, made...), c.Require(api.Write, made...)); err != nil {
			return err
		}
		return c.RequireSource(s.groups.Cluster, source)
	}
	return cmp.Or(c.RequireOnGroup(api.Delete, g.Name), c.Require(api.Delete, g.Queue.Topics()...))
}

// hidesSource reports whether the call's group is a queue whose source the caller may not describe.
func (c *call) hidesSource() bool { return c.source != "" && c.Require(api.Describe, c.source) != nil }

// unrestricted refuses a caller that a filter restricts on one of the topics, of which any may be "".
// A queue gives each record to one consumer, so it cannot leave out those that are hidden from that one.
func (c *call) unrestricted(topics ...string) error {
	return c.Unrestricted(c.filters, slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return topic == "" })...)
}

const problemWithheld = "the queue has a problem, which is shown only to a caller that may describe its source, and has no filter on it"

// hidesProblems is for a dispatcher's errors, which may name the source or quote a record.
func (c *call) hidesProblems() bool { return c.hidesSource() || c.unrestricted(c.source) != nil }

// reason words a failure of Kafka or of a queue's dispatcher.
func (c *call) reason(err error) string {
	if c.hidesProblems() {
		return problemWithheld
	}
	return c.Reason(err)
}

// listed keeps the groups all of whose topics a caller with Kafka credentials may describe. A queue's
// own topic stands in for a source that the caller may not.
func (c *call) listed(all []directory.Summary) ([]directory.Summary, error) {
	if c.Caller.Kafka == nil {
		return all, nil
	}
	var topics []string
	for _, g := range all {
		topics = append(append(topics, g.Topics...), g.MembersRead...)
	}
	topics, err := api.Listed(c.Call, slices.Compact(slices.Sorted(slices.Values(topics))), func(topic string) string { return topic })
	hidden := func(topic string) bool {
		_, found := slices.BinarySearch(topics, topic)
		return !found
	}
	for i, g := range all {
		if slices.ContainsFunc(g.Topics, hidden) {
			all[i].Topics = g.MembersRead
		}
	}
	return slices.DeleteFunc(all, func(g directory.Summary) bool { return slices.ContainsFunc(g.MembersRead, hidden) }), err
}
