package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/gate/filters"
	"penstock/internal/groups"
	"penstock/internal/groups/registry"
	"penstock/internal/groups/subscriptions"
	"penstock/internal/setting"
	"penstock/policy/group/internal/directory"
)

// groupTimeout is for the calls that wait on a group's members, or through a long poll.
const groupTimeout = 90 * time.Second

func (s server) routes() []api.Route {
	const group = "/v1/groups/{group}"
	routes := []api.Route{
		{Method: http.MethodGet, Path: "/v1/groups", Access: api.Reader, ACL: api.Describe, Handle: s.withGroup(s.listGroups)},
		{Method: http.MethodGet, Path: group, Access: api.Reader, ACL: api.Describe, Handle: s.withGroup(s.describeGroup)},
		{Method: http.MethodPut, Path: group, Access: api.Admin, ACL: api.Read, Handle: s.withGroup(s.createGroup)},
		{Method: http.MethodDelete, Path: group, Access: api.Admin, ACL: api.Delete, Handle: s.withGroup(s.deleteGroup)},
		{Method: http.MethodPut, Path: group + "/bindings/{topic}", Access: api.Admin, ACL: api.Read, Handle: s.withGroup(s.bindGroup)},
		{Method: http.MethodDelete, Path: group + "/bindings/{topic}", Access: api.Admin, ACL: api.Delete, Handle: s.withGroup(s.unbindGroup)},
		{Method: http.MethodPost, Path: group + "/reset", Access: api.Admin, ACL: api.Read, Stream: true, Handle: s.withGroup(s.resetGroup)},
		{Method: http.MethodPost, Path: group + "/skip", Access: api.Admin, ACL: api.Read, Stream: true, Handle: s.withGroup(s.skipRecord)},
		{Method: http.MethodPost, Path: group + "/pause", Access: api.Admin, ACL: api.Read, Stream: true, Handle: s.withGroup(s.pauseGroup)},
		{Method: http.MethodPost, Path: group + "/resume", Access: api.Admin, ACL: api.Read, Handle: s.withGroup(s.resumeGroup)},
		{Method: http.MethodPost, Path: group + "/consume", Access: api.Admin, ACL: api.Read, Stream: true, Handle: s.withGroup(s.consume)},
		{Method: http.MethodPost, Path: group + "/leave", Access: api.Admin, ACL: api.Read, Handle: s.withGroup(s.leaveGroup)},
	}
	for _, ack := range []groups.AckType{groups.Ack, groups.Nack, groups.Reject, groups.Extend} {
		routes = append(routes, api.Route{Method: http.MethodPost, Path: group + "/" + string(ack), Access: api.Admin, ACL: api.Read, Handle: s.withGroup(s.acknowledge(ack))})
	}
	return routes
}

// server answers the HTTP routes.
type server struct {
	groups  *directory.Directory
	filters *filters.Book
}

// call is a call about a group.
type call struct {
	*api.Call
	filters *filters.Book
	// allowed is true once the caller is known to have rights on the group in the path.
	allowed bool
	// source is that group's, if it is a queue.
	source string
}

// withGroup bounds a call's time, and words its failure.
func (s server) withGroup(handle func(*call) error) func(*api.Call) error {
	return func(given *api.Call) error {
		c := &call{Call: given, filters: s.filters}
		if limit, limited := c.Request.Context().Deadline(); !limited || time.Until(limit) > groupTimeout {
			c.Limit = fmt.Sprintf("%.0f s", groupTimeout.Seconds())
		}
		ctx, cancel := context.WithTimeout(c.Request.Context(), groupTimeout)
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
		if name := c.Request.PathValue("group"); len(name) > math.MaxInt16 {
			return api.Refuse(http.StatusBadRequest, "a group id has at most %d bytes", math.MaxInt16)
		}
		return c.explainGroup(handle(c))
	}
}

// explainGroup gives a failure its status. What is not a refusal is Kafka's or
// the control log's doing, and may name any topic.
func (c *call) explainGroup(err error) error {
	if _, known := errors.AsType[*api.Problem](err); known || err == nil {
		return err
	}
	if refusal, ok := errors.AsType[*groups.Error](err); ok {
		status := map[groups.Cause]int{groups.Invalid: http.StatusBadRequest, groups.Missing: http.StatusNotFound, groups.Conflict: http.StatusConflict}
		return api.Refuse(status[refusal.Cause], "%s", refusal.Message)
	}
	if !c.allowed && !c.Caller.CoversAll() {
		return api.Refuse(http.StatusServiceUnavailable, "the group cannot be looked up just now; try again")
	}
	return api.Refuse(http.StatusServiceUnavailable, "%s", c.reason(err))
}

type opener func(ctx context.Context, name string, rights directory.Rights, more ...string) (*directory.Group, error)

// group finds the call's group. topics are those that the call names, if any.
func (c *call) group(open opener, topics ...string) (*directory.Group, error) {
	topics = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return topic == "" })
	name := c.Request.PathValue("group")
	if err := c.RequireOnGroup(c.ACL, name); err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if err := c.allowNamed(topic); err != nil {
			return nil, err
		}
	}
	g, err := open(c.Request.Context(), name, c.allowGroup, topics...)
	if err == nil {
		c.source, err = g.Queue.Source, c.allowPrincipal(g.Group, topics)
	}
	c.allowed = err == nil
	return g, err
}

func (s server) existingGroup(c *call, parameters ...string) (*directory.Group, error) {
	if _, err := c.Parameters(parameters...); err != nil {
		return nil, err
	}
	g, err := c.group(s.groups.Open)
	if err == nil && !g.Exists {
		return nil, api.Refuse(http.StatusNotFound, "there is no group %q; GET /v1/groups or penstock groups list shows those that there are", c.Request.PathValue("group"))
	}
	return g, err
}

// ServeGroup is registry.Server.
func (s server) ServeGroup(given *api.Call, parameters []string, handle func(*registry.Group) error) error {
	return s.withGroup(func(c *call) error {
		g, err := s.existingGroup(c, parameters...)
		if err != nil {
			return err
		}
		return handle(g.Group)
	})(given)
}

func (s server) listGroups(c *call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	list, err := s.groups.List(c.Request.Context(), c.ListedGroups, c.allowGroup)
	if err == nil {
		list, err = c.listed(list)
	}
	if err != nil {
		return err
	}
	return c.Answer(map[string]any{"groups": list})
}

func (s server) describeGroup(c *call) error {
	g, err := s.existingGroup(c)
	if err != nil {
		return err
	}
	return c.answerGroup(http.StatusOK, g)
}

func (c *call) answerGroup(status int, g *directory.Group) error {
	description, err := g.Describe(c.Request.Context())
	if err != nil {
		return err
	}
	if c.hidesSource() {
		description.Hide(c.source)
	}
	if description.Problem != "" && c.hidesProblems() {
		description.Problem = problemWithheld
	}
	return c.AnswerWith(status, description)
}

// answerChanged describes the group as a change has left it.
func (s server) answerChanged(c *call, status int) error {
	g, err := s.groups.Open(c.Request.Context(), c.Request.PathValue("group"), func(...string) error { return nil })
	if err == nil {
		c.source = g.Queue.Source
		err = c.answerGroup(status, g)
	}
	if err != nil && c.Status() == 0 {
		return api.Refuse(http.StatusServiceUnavailable, "the change was made, but the group cannot be described just now: %s", c.reason(err))
	}
	return err
}

func (s server) createGroup(c *call) error {
	rule, err := c.subscription()
	if err != nil {
		return err
	}
	var source string
	if rule != nil {
		source = rule.Source
		c.Note(zap.Reflect("subscription", rule))
	}
	g, err := c.group(s.groups.Open, source)
	if err == nil && rule != nil {
		err = s.allowToDefine(c, g, source)
	}
	if err != nil {
		return err
	}
	status := map[bool]int{true: http.StatusOK, false: http.StatusCreated}[g.Exists]
	if err := g.Create(c.Request.Context(), rule); err != nil {
		return err
	}
	return s.answerChanged(c, status)
}

// subscription reads a rule from the body, or gives nil for an empty one.
func (c *call) subscription() (*subscriptions.Rule, error) {
	body, err := c.OptionalBody()
	if err != nil {
		return nil, err
	}
	rule, err := subscriptions.ParseRule(body)
	name := setting.Pattern(c.Request.PathValue("group"))
	switch {
	case err != nil:
		return nil, api.Refuse(http.StatusBadRequest, "%v", err)
	case rule.Group != "" && rule.Group != name:
		return nil, api.Refuse(http.StatusBadRequest, "the body names the group %q and the path %q; leave group out of the body", rule.Group, name)
	case rule == subscriptions.Rule{Group: rule.Group}:
		return nil, nil
	case rule.Type == "":
		return nil, api.Refuse(http.StatusBadRequest, "give a type: exclusive, failover, shared or key_shared")
	}
	rule.Group = name
	if err := setting.Choose("type", &rule.Type, subscriptions.Types()...); err != nil {
		return nil, api.Refuse(http.StatusBadRequest, "%v", err)
	}
	return &rule, nil
}

func (s server) deleteGroup(c *call) error {
	g, err := s.existingGroup(c, "discard")
	if err != nil {
		return err
	}
	discard, err := api.FlagParameter(c.Request.URL.Query(), "discard", false)
	if err = cmp.Or(err, c.Require(api.Delete, g.Queue.Topics()...)); err == nil && discard {
		err = c.unrestricted(g.Queue.Topics()...)
	}
	if err == nil {
		err = g.Delete(c.Request.Context(), discard)
	}
	if err != nil {
		return err
	}
	return c.Answer(map[string]string{"deleted": c.Request.PathValue("group")})
}

func (s server) bindGroup(c *call) error {
	var body target
	if err := c.DecodeOptional(&body); err != nil {
		return err
	}
	from, err := body.parse()
	if err != nil {
		return err
	}
	g, err := c.group(s.groups.Open, c.Request.PathValue("topic"))
	if err == nil {
		err = g.Bind(c.Request.Context(), c.Request.PathValue("topic"), from)
	}
	if err != nil {
		return err
	}
	return s.answerChanged(c, http.StatusOK)
}

func (s server) unbindGroup(c *call) error {
	g, err := s.existingGroup(c)
	if err == nil {
		err = g.Unbind(c.Request.Context(), c.Request.PathValue("topic"))
	}
	if err != nil {
		return err
	}
	return s.answerChanged(c, http.StatusOK)
}
