package admin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"penstock/internal/admin/desk"
	"penstock/internal/groups"
	"penstock/internal/setting"
	"penstock/policy/subscription"
)

// groupTimeout is for the calls that wait on a group's members, or through a long poll.
const groupTimeout = 90 * time.Second

func (s *Server) groupRoutes() []route {
	const group = "/v1/groups/{group}"
	routes := []route{
		{method: http.MethodGet, path: "/v1/groups", access: reader, handle: s.listGroups},
		{method: http.MethodGet, path: group, access: reader, handle: s.describeGroup},
		{method: http.MethodPut, path: group, access: admin, handle: s.createGroup},
		{method: http.MethodDelete, path: group, access: admin, handle: s.deleteGroup},
		{method: http.MethodPut, path: group + "/bindings/{topic}", access: admin, handle: s.bindGroup},
		{method: http.MethodDelete, path: group + "/bindings/{topic}", access: admin, handle: s.unbindGroup},
		{method: http.MethodPost, path: group + "/reset", access: admin, stream: true, handle: s.resetGroup},
		{method: http.MethodPost, path: group + "/skip", access: admin, stream: true, handle: s.skipRecord},
		{method: http.MethodPost, path: group + "/pause", access: admin, stream: true, handle: s.pauseGroup},
		{method: http.MethodPost, path: group + "/resume", access: admin, handle: s.resumeGroup},
		{method: http.MethodPost, path: group + "/consume", access: admin, stream: true, handle: s.consume},
		{method: http.MethodPost, path: group + "/leave", access: admin, handle: s.leaveGroup},
		{method: http.MethodGet, path: group + "/dead-letters", access: reader, handle: s.listDeadLetters},
		{method: http.MethodPost, path: group + "/dead-letters/redrive", access: admin, stream: true, handle: s.redriveDeadLetters},
		{method: http.MethodDelete, path: group + "/dead-letters", access: admin, stream: true, handle: s.purgeDeadLetters},
	}
	for _, verdict := range []groups.Verdict{groups.Ack, groups.Nack, groups.Reject, groups.Extend} {
		routes = append(routes, route{method: http.MethodPost, path: group + "/" + string(verdict), access: admin, handle: s.settle(verdict)})
	}
	for i, r := range routes {
		routes[i].handle = func(c *call) error {
			ctx, cancel := context.WithTimeout(c.request.Context(), groupTimeout)
			defer cancel()
			c.request = c.request.WithContext(ctx)
			if r.stream || c.timeout > groupTimeout {
				c.limit = fmt.Sprintf("%.0f s", groupTimeout.Seconds())
			}
			if name := c.request.PathValue("group"); len(name) > math.MaxInt16 {
				return refuse(http.StatusBadRequest, "a group id has at most %d bytes", math.MaxInt16)
			}
			return c.explainGroup(r.handle(c))
		}
	}
	return routes
}

// explainGroup gives a failure its status. What is not a refusal is Kafka's or
// the control log's doing, and may name any topic.
func (c *call) explainGroup(err error) error {
	if _, known := errors.AsType[*problem](err); known || err == nil {
		return err
	}
	if refusal, ok := errors.AsType[*groups.Error](err); ok {
		status := map[groups.Cause]int{groups.Invalid: http.StatusBadRequest, groups.Missing: http.StatusNotFound, groups.Conflict: http.StatusConflict}
		return refuse(status[refusal.Cause], "%s", refusal.Message)
	}
	if !c.allowed && !c.caller.coversAll() {
		return refuse(http.StatusServiceUnavailable, "the group cannot be looked up just now; try again")
	}
	return refuse(http.StatusServiceUnavailable, "%s", c.reason(err))
}

// allowGroup demands rights on all of a group's topics, without naming one. A
// group with none could be anybody's.
func (c *call) allowGroup(topics ...string) error {
	if !c.caller.coversAll() && (len(topics) == 0 || slices.ContainsFunc(topics, func(topic string) bool { return !c.sees(topic) })) {
		return refuse(http.StatusForbidden, "the token %q is held to some topics, and this is not a group of those alone", c.caller.Name)
	}
	return nil
}

type opener func(ctx context.Context, name string, rights desk.Rights, more ...string) (*desk.Group, error)

// group finds the call's group. topics are those that the call names, if any.
func (c *call) group(open opener, topics ...string) (*desk.Group, error) {
	topics = slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return topic == "" })
	for _, topic := range topics {
		if err := c.allowTopic(topic); err != nil {
			return nil, err
		}
	}
	g, err := open(c.request.Context(), c.request.PathValue("group"), c.allowGroup, topics...)
	c.allowed = err == nil
	return g, err
}

func (s *Server) existingGroup(c *call, parameters ...string) (*desk.Group, error) {
	if _, err := c.parameters(parameters...); err != nil {
		return nil, err
	}
	g, err := c.group(s.deps.Groups.Open)
	if err == nil && !g.Exists() {
		return nil, refuse(http.StatusNotFound, "there is no group %q; GET /v1/groups or penstock groups list shows those that there are", c.request.PathValue("group"))
	}
	return g, err
}

func (s *Server) listGroups(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	list, err := s.deps.Groups.List(c.request.Context(), c.allowGroup)
	if err != nil {
		return err
	}
	return c.answer(map[string]any{"groups": list})
}

func (s *Server) describeGroup(c *call) error {
	g, err := s.existingGroup(c)
	if err != nil {
		return err
	}
	return c.answerGroup(http.StatusOK, g)
}

func (c *call) answerGroup(status int, g *desk.Group) error {
	description, err := g.Describe(c.request.Context())
	if err != nil {
		return err
	}
	return c.answerWith(status, description)
}

// answerChanged describes the group as a change has left it.
func (s *Server) answerChanged(c *call, status int) error {
	g, err := s.deps.Groups.Open(c.request.Context(), c.request.PathValue("group"), func(...string) error { return nil })
	if err == nil {
		err = c.answerGroup(status, g)
	}
	if err != nil && c.status == 0 {
		return refuse(http.StatusServiceUnavailable, "the change was made, but the group cannot be described just now: %s", c.reason(err))
	}
	return err
}

func (s *Server) createGroup(c *call) error {
	rule, err := c.subscription()
	if err != nil {
		return err
	}
	var source string
	if rule != nil {
		source, c.notes = rule.Source, append(c.notes, zap.Reflect("subscription", rule))
	}
	g, err := c.group(s.deps.Groups.Open, source)
	if err != nil {
		return err
	}
	status := map[bool]int{true: http.StatusOK, false: http.StatusCreated}[g.Exists()]
	if err := g.Create(c.request.Context(), rule); err != nil {
		return err
	}
	return s.answerChanged(c, status)
}

// subscription reads a rule from the body, or gives nil for an empty one.
func (c *call) subscription() (*subscription.Rule, error) {
	body, err := c.optionalBody()
	if err != nil {
		return nil, err
	}
	rule, err := subscription.ParseRule(body)
	name := setting.Pattern(c.request.PathValue("group"))
	switch {
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "%v", err)
	case rule.Group != "" && rule.Group != name:
		return nil, refuse(http.StatusBadRequest, "the body names the group %q and the path %q; leave group out of the body", rule.Group, name)
	case rule == subscription.Rule{Group: rule.Group}:
		return nil, nil
	case rule.Type == "":
		return nil, refuse(http.StatusBadRequest, "give a type: exclusive, failover, shared or key_shared")
	}
	rule.Group = name
	if err := setting.Choose("type", &rule.Type, subscription.Types()...); err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	return &rule, nil
}

func (s *Server) deleteGroup(c *call) error {
	g, err := s.existingGroup(c, "discard")
	if err != nil {
		return err
	}
	discard, err := flagParameter(c.request.URL.Query(), "discard", false)
	if err == nil {
		err = g.Delete(c.request.Context(), discard)
	}
	if err != nil {
		return err
	}
	return c.answer(map[string]string{"deleted": c.request.PathValue("group")})
}

func (s *Server) bindGroup(c *call) error {
	var body target
	if err := c.decodeOptional(&body); err != nil {
		return err
	}
	from, err := body.parse()
	if err != nil {
		return err
	}
	g, err := c.group(s.deps.Groups.Open, c.request.PathValue("topic"))
	if err == nil {
		err = g.Bind(c.request.Context(), c.request.PathValue("topic"), from)
	}
	if err != nil {
		return err
	}
	return s.answerChanged(c, http.StatusOK)
}

func (s *Server) unbindGroup(c *call) error {
	g, err := s.existingGroup(c)
	if err == nil {
		err = g.Unbind(c.request.Context(), c.request.PathValue("topic"))
	}
	if err != nil {
		return err
	}
	return s.answerChanged(c, http.StatusOK)
}
