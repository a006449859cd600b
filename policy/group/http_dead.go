package group

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"penstock/internal/groups"

	"penstock/feature/api"
)

const (
	defaultLetters = 100
	maxLetters     = 1000
	// maxPageBytes ends a page early. Its first letter comes whatever its size.
	maxPageBytes = 8 << 20
)

func (s server) listDeadLetters(c *call) error {
	g, err := s.existingGroup(c, "limit", "from")
	if err != nil {
		return err
	}
	limit, limitErr := api.CountParameter(c.Request.URL.Query(), "limit")
	from, fromErr := api.CountParameter(c.Request.URL.Query(), "from")
	if err := cmp.Or(limitErr, fromErr); err != nil {
		return err
	}
	if limit = cmp.Or(limit, new(defaultLetters)); *limit > maxLetters {
		return api.Refuse(http.StatusBadRequest, "limit is %d, and the most is %d; go on from the answer's next", *limit, maxLetters)
	}
	var page struct {
		Letters []message `json:"dead_letters"`
		Next    string    `json:"next,omitempty"`
	}
	page.Letters = []message{}
	bytes := 0
	err = g.Queues.DeadLetters(c.Request.Context(), c.Request.PathValue("group"), int64(*cmp.Or(from, new(0))), func(letter groups.Message, reason string) bool {
		if len(page.Letters) == *limit || bytes > maxPageBytes {
			page.Next = letter.ID
			return false
		}
		shown := showMessage(letter)
		shown.Reason, bytes = reason, bytes+groups.Size(letter.Record)
		page.Letters = append(page.Letters, shown)
		return true
	})
	if err != nil {
		return err
	}
	return c.Answer(page)
}

func (s server) redriveDeadLetters(c *call) error {
	var body struct {
		IDs []string `json:"ids"`
	}
	if err := c.DecodeOptional(&body); err != nil {
		return err
	}
	return s.sweep(c, "redriven", body.IDs)
}

func (s server) purgeDeadLetters(c *call) error {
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
	return s.sweep(c, "purged", ids)
}

// sweep takes out the letters with the given ids, or with nil all of them.
func (s server) sweep(c *call, done string, ids []string) error {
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
	g, err := s.existingGroup(c, "ids")
	if err != nil {
		return err
	}
	count, err := g.Queues.Sweep(c.Request.Context(), c.Request.PathValue("group"), done == "redriven", offsets)
	if err != nil {
		return err
	}
	c.Note(zap.Int64(done, count))
	return c.Answer(map[string]int64{done: count})
}
