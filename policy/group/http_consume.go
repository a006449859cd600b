package group

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"penstock/feature/api"
	"penstock/internal/groups"
)

const (
	defaultPullTimeout = 5 * time.Second
	maxPullTimeout     = time.Minute
	maxPullTopics      = 100
	maxAckIDs          = 500
	maxConsumerName    = 128
)

// consumerName tells apart callers who share a token, and keeps one token's
// callers from taking the places of another's.
func (c *call) consumerName(given string) (string, error) {
	if len(given) > maxConsumerName {
		return "", api.Refuse(http.StatusBadRequest, "consumer has %d bytes, and the most is %d", len(given), maxConsumerName)
	} else if given == "" {
		return c.Caller.Name, nil
	}
	return c.Caller.Name + "/" + given, nil
}

func (c *call) readPull() (pull groups.Pull, ackLater bool, err error) {
	body := struct {
		MaxMessages int      `json:"max_messages"`
		Timeout     string   `json:"timeout"`
		AckLater    bool     `json:"ack_later"`
		DeadLetters bool     `json:"dead_letters"`
		Consumer    string   `json:"consumer"`
		Topics      []string `json:"topics"`
	}{MaxMessages: groups.MaxBatchMessages, Timeout: defaultPullTimeout.String(), AckLater: true}
	if err := c.DecodeOptional(&body); err != nil {
		return pull, false, err
	}
	slices.Sort(body.Topics)
	pull = groups.Pull{Count: body.MaxMessages, DeadLetters: body.DeadLetters, Topics: slices.Compact(body.Topics)}
	switch pull.Timeout, err = time.ParseDuration(body.Timeout); {
	case err != nil || pull.Timeout < 0 || pull.Timeout > maxPullTimeout:
		err = api.Refuse(http.StatusBadRequest, `timeout is %q; give a length of time from "0s" to "60s"`, body.Timeout)
	case pull.Count < 1 || pull.Count > groups.MaxBatchMessages:
		err = api.Refuse(http.StatusBadRequest, "max_messages is %d; use 1 to %d", pull.Count, groups.MaxBatchMessages)
	case len(pull.Topics) > maxPullTopics || slices.Contains(pull.Topics, ""):
		err = api.Refuse(http.StatusBadRequest, "topics takes up to %d names, none of them empty", maxPullTopics)
	default:
		pull.Consumer, err = c.consumerName(body.Consumer)
	}
	return pull, body.AckLater, err
}

func (s server) consume(c *call) error {
	pull, ackLater, err := c.readPull()
	if err != nil {
		return err
	}
	g, err := c.group(s.groups.OpenToConsume, pull.Topics...)
	if err == nil && pull.DeadLetters && g.Rule.IsQueue() { // one that is acknowledged is gone
		err = cmp.Or(c.Require(api.Read, g.Queue.DeadLetters), c.Require(api.Delete, g.Queue.DeadLetters))
	}
	if err != nil {
		return err
	}
	messages, err := c.pull(g, pull)
	shown, ids, topics := make([]groups.MessageJSON, len(messages)), make([]string, len(messages)), make([]string, len(messages))
	for i, m := range messages {
		shown[i], ids[i], topics[i] = m.JSON(), m.ID, m.Topic
	}
	if err == nil && len(topics) > 0 { // a member's batch may be from a call that named other topics
		err = cmp.Or(c.allowGroup(topics...), c.allowPrincipal(g.Group, topics))
	}
	if err == nil && !ackLater && len(ids) > 0 {
		_, err = g.Driver.Acknowledge(c.Request.Context(), g.Group, groups.Ack, ids, "")
	}
	if err != nil {
		return err
	}
	c.Note(zap.Int("messages", len(shown)))
	return c.Answer(map[string]any{"messages": shown})
}

func (s server) acknowledge(ack groups.AckType) func(*call) error {
	return func(c *call) error {
		var body struct {
			IDs    []string `json:"ids"`
			Reason string   `json:"reason"`
		}
		switch err := c.DecodeOptional(&body); {
		case err != nil:
			return err
		case body.IDs == nil:
			return api.Refuse(http.StatusBadRequest, `the body has no ids; send {"ids":["…"]} with those that consume gave`)
		case len(body.IDs) > maxAckIDs:
			return api.Refuse(http.StatusRequestEntityTooLarge, "the body has %d ids, and the most is %d", len(body.IDs), maxAckIDs)
		}
		g, err := c.group(s.groups.OpenToConsume)
		isDead := func(id string) bool { return strings.HasPrefix(id, groups.DeadLetterPrefix) }
		if err == nil && g.Rule.IsQueue() {
			if err = c.unrestricted(g.Queue.Topic); err == nil && slices.ContainsFunc(body.IDs, isDead) {
				err = cmp.Or(c.Require(api.Delete, g.Queue.DeadLetters), c.unrestricted(g.Queue.DeadLetters))
			}
		}
		if err != nil {
			return err
		}
		expired, err := g.Driver.Acknowledge(c.Request.Context(), g.Group, ack, body.IDs, body.Reason)
		if err != nil {
			return err
		}
		c.Note(zap.Int("ids", len(body.IDs)))
		return c.Answer(map[string]any{"accepted": len(body.IDs) - len(expired), "expired": append([]string{}, expired...)})
	}
}

func (s server) leaveGroup(c *call) error {
	var body struct {
		Consumer string `json:"consumer"`
	}
	if err := c.DecodeOptional(&body); err != nil {
		return err
	}
	consumer, err := c.consumerName(body.Consumer)
	if err != nil {
		return err
	}
	g, err := s.existingGroup(c)
	if err != nil {
		return err
	}
	left, err := g.Leave(c.Request.Context(), consumer)
	if err != nil {
		return err
	}
	return c.Answer(map[string]bool{"left": left})
}
