package lease

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"penstock/feature/api"
)

// server answers the HTTP routes.
type server struct {
	list   func() ([]Lease, error)
	topics func(context.Context) ([]Topic, error)
	revoke func(ctx context.Context, topic string, partition int32, by string) ([]Lease, error)
}

func (s server) routes() []api.Route {
	return []api.Route{
		{Method: http.MethodGet, Path: "/v1/leases", Access: api.Reader, Handle: s.listLeases},
		{Method: http.MethodGet, Path: "/v1/leased-topics", Access: api.Reader, Handle: s.listLeasedTopics},
		{Method: http.MethodDelete, Path: "/v1/leases/{topic}", Access: api.Admin, Handle: s.revokeLeases},
		{Method: http.MethodDelete, Path: "/v1/leases/{topic}/{partition}", Access: api.Admin, Handle: s.revokeLeases},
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
	visible := []Lease{}
	for _, l := range all {
		if c.Sees(l.Topic) {
			visible = append(visible, l)
		}
	}
	return c.Answer(map[string]any{"leases": visible})
}

func (s server) listLeasedTopics(c *api.Call) error {
	if _, err := c.Parameters(); err != nil {
		return err
	}
	topics, err := s.topics(c.Request.Context())
	if err != nil {
		return api.Refuse(http.StatusServiceUnavailable, "this proxy does not know the topics just now: %s", c.Reason(err))
	}
	return c.Answer(map[string]any{"topics": slices.DeleteFunc(topics, func(t Topic) bool { return !c.Sees(t.Topic) })})
}

func (s server) revokeLeases(c *api.Call) error {
	topic, partition := c.Request.PathValue("topic"), int64(AllPartitions)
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
