package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"penstock/policy/lease"
)

func (s *Server) leaseRoutes() []route {
	return []route{
		{method: http.MethodGet, path: "/v1/leases", access: reader, handle: s.listLeases},
		{method: http.MethodGet, path: "/v1/leased-topics", access: reader, handle: s.listLeasedTopics},
		{method: http.MethodDelete, path: "/v1/leases/{topic}", access: admin, handle: s.revokeLeases},
		{method: http.MethodDelete, path: "/v1/leases/{topic}/{partition}", access: admin, handle: s.revokeLeases},
	}
}

func (s *Server) listLeases(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	all, err := s.deps.Leases()
	if err != nil {
		return refuse(http.StatusServiceUnavailable, "this proxy does not know the leases just now: %v", err)
	}
	visible := []lease.Lease{}
	for _, l := range all {
		if c.sees(l.Topic) {
			visible = append(visible, l)
		}
	}
	return c.answer(map[string]any{"leases": visible})
}

func (s *Server) listLeasedTopics(c *call) error {
	if _, err := c.parameters(); err != nil {
		return err
	}
	topics, err := s.deps.LeasedTopics(c.request.Context())
	if err != nil {
		return refuse(http.StatusServiceUnavailable, "this proxy does not know the topics just now: %s", c.reason(err))
	}
	return c.answer(map[string]any{"topics": slices.DeleteFunc(topics, func(t lease.Topic) bool { return !c.sees(t.Topic) })})
}

func (s *Server) revokeLeases(c *call) error {
	topic, partition := c.request.PathValue("topic"), int64(lease.AllPartitions)
	if _, err := c.parameters(); err != nil {
		return err
	}
	if err := c.allowTopic(topic); err != nil {
		return err
	}
	where := fmt.Sprintf("the topic %q", topic)
	if text := c.request.PathValue("partition"); text != "" {
		var err error
		if partition, err = strconv.ParseInt(text, 10, 32); err != nil || partition < 0 {
			return refuse(http.StatusBadRequest, "the partition %q is not a number from 0 up; leave it out to revoke all of the topic's leases", text)
		}
		where = fmt.Sprintf("partition %d of %s", partition, where)
	}
	revoked, err := s.deps.Revoke(c.request.Context(), topic, int32(partition), c.caller.Name)
	switch {
	case err != nil:
		return refuse(http.StatusServiceUnavailable, "%d leases were revoked, and others may or may not have been: %s; list them before you try again", len(revoked), c.reason(err))
	case len(revoked) == 0:
		return refuse(http.StatusNotFound, "nobody holds a lease on %s", where)
	}
	return c.answer(map[string]any{"revoked": revoked})
}
