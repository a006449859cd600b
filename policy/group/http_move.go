package group

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/groups"
	"penstock/policy/group/internal/directory"
)

// target is a position in a log, as a body names it.
type target struct {
	Strategy groups.Strategy `json:"strategy"`
	Value    textOrNumber    `json:"value"`
}

func (t target) parse() (groups.Target, error) {
	return groups.ParseTarget(t.Strategy, string(t.Value), time.Now())
}

type textOrNumber string

func (t *textOrNumber) UnmarshalJSON(text []byte) error {
	if text[0] == '"' || string(text) == "null" {
		return json.Unmarshal(text, (*string)(t))
	}
	*t = textOrNumber(text)
	return nil
}

// groupToMove gives the topic "" for all of a group's. An empty name, as from a
// variable that is not set, must not widen a change to those.
func (s server) groupToMove(c *call, given *string) (_ *directory.Group, topic string, _ error) {
	if given != nil {
		if topic = *given; topic == "" {
			return nil, "", api.Refuse(http.StatusBadRequest, "topic is empty; name one, or leave it out to take all of the group's")
		}
	}
	g, err := c.group(s.groups.Open, topic)
	if err == nil && g.Rule.IsQueue() { // its place is in its source
		err = cmp.Or(c.Require(api.Read, g.Queue.Source), c.unrestricted(g.Queue.Topic))
	}
	return g, topic, err
}

func (s server) resetGroup(c *call) error {
	var body struct {
		target
		Topic      *string `json:"topic"`
		Partitions []int32 `json:"partitions"`
		DryRun     bool    `json:"dry_run"`
	}
	switch err := c.DecodeOptional(&body); {
	case err != nil:
		return err
	case body.Strategy == "":
		return api.Refuse(http.StatusBadRequest, "give a strategy, one of %v", groups.Strategies())
	case body.Partitions != nil && len(body.Partitions) == 0:
		return api.Refuse(http.StatusBadRequest, "partitions is empty; leave it out to reset all of them")
	}
	to, err := body.parse()
	if err != nil {
		return err
	}
	g, topic, err := s.groupToMove(c, body.Topic)
	if err != nil {
		return err
	}
	moves, err := g.Reset(c.Request.Context(), topic, body.Partitions, to, body.DryRun)
	return c.answerMoves(moves, body.DryRun, !g.Exists, err)
}

func (s server) skipRecord(c *call) error {
	var body struct {
		Topic     *string `json:"topic"`
		Partition *int32  `json:"partition"`
		Offset    *int64  `json:"offset"`
	}
	if err := c.DecodeOptional(&body); err != nil {
		return err
	}
	g, topic, err := s.groupToMove(c, body.Topic)
	if err != nil {
		return err
	}
	moves, err := g.Skip(c.Request.Context(), topic, body.Partition, body.Offset)
	return c.answerMoves(moves, false, !g.Exists, err)
}

func (c *call) answerMoves(moves []groups.Move, dryRun, isNew bool, err error) error {
	if err != nil {
		return err
	}
	c.Note(zap.Bool("dry_run", dryRun), zap.Reflect("offsets", groups.Destinations(moves)))
	return c.Answer(map[string]any{"group": c.Request.PathValue("group"), "new_group": isNew, "dry_run": dryRun, "partitions": moves})
}

func (s server) pauseGroup(c *call) error  { return s.switchGroup(c, (*directory.Group).Pause) }
func (s server) resumeGroup(c *call) error { return s.switchGroup(c, (*directory.Group).Resume) }

func (s server) switchGroup(c *call, change func(*directory.Group, context.Context) error) error {
	if err := c.DecodeOptional(&struct{}{}); err != nil {
		return err
	}
	g, err := s.existingGroup(c)
	if err == nil {
		err = change(g, c.Request.Context())
	}
	if err != nil {
		return err
	}
	return s.answerChanged(c, http.StatusOK)
}
