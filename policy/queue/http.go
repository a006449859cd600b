package queue

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/groups"
	"penstock/internal/groups/registry"
	"penstock/policy/queue/internal/client"
)

const (
	defaultLetters = 100
	maxLetters     = 1000
	// maxPageBytes ends a page early. Its first letter comes whatever its size.
	maxPageBytes = 8 << 20
)

func (m *manager) routes() []api.Route {
	const path = "/v1/groups/{group}/dead-letters"
	return []api.Route{
		{Method: http.MethodGet, Path: path, Access: api.Reader, ACL: api.Describe, Handle: m.listDeadLetters},
		{Method: http.MethodPost, Path: path + "/redrive", Access: api.Admin, ACL: api.Read, Stream: true, Handle: m.redriveDeadLetters},
		{Method: http.MethodDelete, Path: path, Access: api.Admin, ACL: api.Read, Stream: true, Handle: m.purgeDeadLetters},
	}
}

// withQueue runs handle if the call's group is a queue that its caller has rights on, the operation on its dead letters among them.
func (m *manager) withQueue(c *api.Call, operation api.Operation, parameters []string, handle func(*client.Client) error) error {
	return m.shared.Server.ServeGroup(c, parameters, func(g *registry.Group) error {
		queue, err := m.clientOf(g.Name)
		if err == nil {
			err = cmp.Or(c.Require(operation, g.Queue.DeadLetters), c.Unrestricted(m.host.Filters, g.Queue.DeadLetters))
		}
		if err == nil && operation != api.Read {
			err = c.Unrestricted(m.host.Filters, g.Queue.Topic)
		}
		if err != nil {
			return err
		}
		return handle(queue)
	})
}

func (m *manager) listDeadLetters(c *api.Call) error {
	return m.withQueue(c, api.Read, []string{"limit", "from"}, func(queue *client.Client) error {
		limit, limitErr := api.CountParameter(c.Request.URL.Query(), "limit")
		from, fromErr := api.CountParameter(c.Request.URL.Query(), "from")
		if err := cmp.Or(limitErr, fromErr); err != nil {
			return err
		}
		if limit = cmp.Or(limit, new(defaultLetters)); *limit > maxLetters {
			return api.Refuse(http.StatusBadRequest, "limit is %d, and the most is %d; go on from the answer's next", *limit, maxLetters)
		}
		var page struct {
			Letters []groups.MessageJSON `json:"dead_letters"`
			Next    string               `json:"next,omitempty"`
		}
		page.Letters = []groups.MessageJSON{}
		bytes := 0
		err := queue.DeadLetters(c.Request.Context(), int64(*cmp.Or(from, new(0))), func(letter groups.Message, reason string) bool {
			if len(page.Letters) == *limit || bytes > maxPageBytes {
				page.Next = letter.ID
				return false
			}
			shown := letter.JSON()
			shown.Reason, bytes = reason, bytes+groups.Size(letter.Record)
			page.Letters = append(page.Letters, shown)
			return true
		})
		if err != nil {
			return err
		}
		return c.Answer(page)
	})
}

func (m *manager) redriveDeadLetters(c *api.Call) error {
	var body struct {
		IDs []string `json:"ids"`
	}
	if err := c.DecodeOptional(&body); err != nil {
		return err
	}
	return m.removeDeadLetters(c, "redriven", body.IDs)
}

func (m *manager) purgeDeadLetters(c *api.Call) error {
	query, err := c.Parameters("ids")
	if err != nil {
		return err
	}
	if c.Request.ContentLength != 0 {
		return api.Refuse(http.StatusBadRequest, "this route takes no body; ids go in the query string, with commas between them")
	}
	var ids []string
	if query.Has("ids") {
		ids = strings.Split(query.Get("ids"), ",")
	}
	return m.removeDeadLetters(c, "purged", ids)
}

// removeDeadLetters takes out the letters with the given ids, or with nil all of them.
func (m *manager) removeDeadLetters(c *api.Call, done string, ids []string) error {
	if ids != nil && (len(ids) == 0 || len(ids) > maxLetters) {
		return api.Refuse(http.StatusBadRequest, "give 1 to %d ids, or leave ids out to take every dead letter", maxLetters)
	}
	var offsets []int64
	for _, id := range ids {
		offset, err := strconv.ParseUint(strings.TrimSpace(id), 10, 62)
		if err != nil {
			return api.Refuse(http.StatusBadRequest, "%q is not the id of a dead letter; the list of dead letters shows those", id)
		}
		offsets = append(offsets, int64(offset))
	}
	return m.withQueue(c, api.Delete, []string{"ids"}, func(queue *client.Client) error {
		count, err := queue.RemoveDeadLetters(c.Request.Context(), done == "redriven", offsets)
		if err != nil {
			return err
		}
		c.Note(zap.Int64(done, count))
		return c.Answer(map[string]int64{done: count})
	})
}
