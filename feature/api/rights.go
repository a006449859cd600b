package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

// An Operation is what one of Kafka's ACLs allows.
type Operation = kmsg.ACLOperation

// The operations that routes ask for.
const (
	Describe = kmsg.ACLOperationDescribe
	Read     = kmsg.ACLOperationRead
	Write    = kmsg.ACLOperationWrite
	Create   = kmsg.ACLOperationCreate
	Alter    = kmsg.ACLOperationAlter
	Delete   = kmsg.ACLOperationDelete
)

// A Login is Kafka credentials that a broker has accepted. It is safe for any goroutine.
type Login interface {
	// Permitted gives those of the names on which the broker allows the operation. The cluster's name is "".
	Permitted(ctx context.Context, operation Operation, resource kmsg.ACLResourceType, names []string) (map[string]bool, error)
	// Connect makes a client that passes through the proxy's interceptors with these credentials. The caller closes it.
	Connect(options ...kgo.Opt) (*kgo.Client, error)
	// ID is equal for equal credentials, and tells nothing of them.
	ID() string
}

// A right is an operation on a kind of resource.
type right struct {
	operation Operation
	resource  kmsg.ACLResourceType
}

// grants is what the broker has said during one call. The server reads it while a stream runs.
type grants struct {
	mutex   sync.Mutex
	granted map[right]map[string]bool
	// failure is the first question that got no answer.
	failure error
}

// permitted gives the names on which a caller with Kafka credentials has a right.
func (c *Call) permitted(r right, names []string) (map[string]bool, error) {
	allowed, err := c.Caller.Kafka.Permitted(c.Request.Context(), r.operation, r.resource, names)
	g := &c.grants
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if err != nil {
		if g.failure == nil {
			g.failure = err
		}
		return nil, err
	}
	if g.granted == nil {
		g.granted = map[right]map[string]bool{}
	}
	if g.granted[r] == nil {
		g.granted[r] = map[string]bool{}
	}
	maps.Copy(g.granted[r], allowed)
	return allowed, nil
}

func (c *Call) require(r right, names ...string) error {
	if c.Caller.Kafka == nil {
		return nil
	}
	allowed, err := c.permitted(r, names)
	if err != nil {
		return err
	}
	return c.refuseUnless(allowed, r, names)
}

func (c *Call) refuseUnless(allowed map[string]bool, r right, names []string) error {
	lacking := slices.IndexFunc(names, func(name string) bool { return !allowed[name] })
	if lacking < 0 {
		return nil
	}
	operation := r.operation.String()[:1] + strings.ToLower(r.operation.String()[1:])
	switch {
	case r.resource != kmsg.ACLResourceTypeCluster:
		return Refuse(http.StatusForbidden, "%s lacks %s on the %s %.300q", c.Caller.Name, operation, strings.ToLower(r.resource.String()), names[lacking])
	case r.operation == Alter:
		return Refuse(http.StatusForbidden, "%s lacks Alter on the cluster, or is not in admin.kafka_callers.operators", c.Caller.Name)
	}
	return Refuse(http.StatusForbidden, "%s lacks %s on the cluster", c.Caller.Name, operation)
}

// Undecided says why the broker could not be asked about a right, or gives nil.
// What the call has left out or refused since then may be wrong.
func (c *Call) Undecided() error {
	c.grants.mutex.Lock()
	defer c.grants.mutex.Unlock()
	return c.grants.failure
}

// Recheck asks again for each right that the call has been granted. The server ends a stream that has lost one.
func (c *Call) Recheck(ctx context.Context) error {
	granted := map[right][]string{}
	c.grants.mutex.Lock()
	for r, names := range c.grants.granted {
		granted[r] = slices.Collect(maps.Keys(names))
	}
	c.grants.mutex.Unlock()
	for r, names := range granted {
		allowed, err := c.Caller.Kafka.Permitted(ctx, r.operation, r.resource, names)
		if err == nil {
			err = c.refuseUnless(allowed, r, names)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Listed keeps the entries whose topic the caller Sees, and is never nil. It asks the broker about them all at once.
func Listed[T any](c *Call, entries []T, topicOf func(T) string) ([]T, error) {
	sees := c.Caller.Covers
	if c.Caller.Kafka != nil {
		topics := make([]string, len(entries))
		for i, entry := range entries {
			topics[i] = topicOf(entry)
		}
		allowed, err := c.permitted(right{c.ACL, kmsg.ACLResourceTypeTopic}, topics)
		if err != nil {
			return nil, err
		}
		sees = func(topic string) bool { return allowed[topic] }
	}
	return slices.DeleteFunc(append([]T{}, entries...), func(entry T) bool { return !sees(topicOf(entry)) }), nil
}

// ListedGroups keeps the groups that the caller may describe. A token is not held to groups.
func (c *Call) ListedGroups(groups []string) ([]string, error) {
	if c.Caller.Kafka == nil {
		return groups, nil
	}
	allowed, err := c.permitted(right{Describe, kmsg.ACLResourceTypeGroup}, groups)
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return !allowed[group] }), err
}

// AllowTo is AllowPatterns for another operation than the route's. No ACL can be asked
// about a glob, so that takes Describe on the cluster to describe, and otherwise Alter.
func (c *Call) AllowTo(operation Operation, names ...string) error {
	isGlob := func(name string) bool { return setting.Pattern(name).IsGlob() }
	if c.Caller.Kafka == nil {
		if at := slices.IndexFunc(names, func(name string) bool { return !c.Caller.CoversPattern(setting.Pattern(name)) }); at >= 0 {
			return Refuse(http.StatusForbidden, "the token %q has no rights on %q", c.Caller.Name, names[at])
		}
		return nil
	}
	err := c.Require(operation, slices.DeleteFunc(slices.Clone(names), isGlob)...)
	switch {
	case err != nil || !slices.ContainsFunc(names, isGlob):
		return err
	case operation == Describe:
		return c.RequireOnCluster(Describe)
	}
	return c.RequireOnCluster(Alter)
}

// Require refuses a caller with Kafka credentials that lacks an operation on one of the topics. A token passes.
func (c *Call) Require(operation Operation, topics ...string) error {
	return c.require(right{operation, kmsg.ACLResourceTypeTopic}, topics...)
}

// RequireSource demands Create on a topic that does not exist, since the proxy makes a missing source with its own identity.
func (c *Call) RequireSource(cluster *kafka.Client, topic string) error {
	refusal := c.Require(Create, topic)
	if refusal == nil {
		return nil
	}
	switch _, err := cluster.Describe(c.Request.Context(), topic); {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return refusal
	default:
		return Refuse(http.StatusServiceUnavailable, "cannot tell whether the source exists: %s", c.Reason(err))
	}
}

// RequireOnGroup is Require for a consumer group.
func (c *Call) RequireOnGroup(operation Operation, group string) error {
	return c.require(right{operation, kmsg.ACLResourceTypeGroup}, group)
}

// RequireOnCluster is Require for the cluster.
func (c *Call) RequireOnCluster(operation Operation) error {
	return c.require(right{operation, kmsg.ACLResourceTypeCluster}, "")
}
