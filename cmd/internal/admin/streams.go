package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"penstock/cmd/internal/admin/sessions"
	"penstock/feature/api"
)

// streams is the calls that have no time limit, so that they can be ended. There
// is at most one for each connection.
type streams struct {
	mutex  sync.Mutex
	open   map[*call]context.CancelCauseFunc
	closed bool
}

// add makes a call's context one that can be ended, until remove is called.
func (s *streams) add(c *call) (remove func()) {
	ctx, cancel := context.WithCancelCause(c.Request.Context())
	c.Request = c.Request.WithContext(ctx)
	if c.login != nil {
		go func() { cancel(c.holdRights(ctx)) }()
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.open == nil {
		s.open = map[*call]context.CancelCauseFunc{}
	}
	if s.open[c] = cancel; s.closed {
		cancel(nil)
	}
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.open, c)
		cancel(nil)
		c.ExtendDeadline() // for the end of an answer that was quiet for long
	}
}

func (s *streams) review(tokens []Token) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for c, cancel := range s.open {
		if c.recheck(tokens) != nil {
			cancel(nil)
		}
	}
}

func (s *streams) endAll() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closed = true
	for _, cancel := range s.open {
		cancel(nil)
	}
}

// recheck fails if the caller's token has gone or has other rights now. Filters go by its name.
func (c *call) recheck(tokens []Token) error {
	if c.token == nil {
		return nil
	}
	now, err := c.findToken(tokens)
	if err == nil && (now.Name != c.token.Name || now.Role != c.token.Role || !slices.Equal(now.Topics, c.token.Topics)) {
		return api.Refuse(http.StatusServiceUnavailable, "the token's rights have just changed; try again")
	}
	return err
}

// holdRights returns when a caller's Kafka credentials or rights have lapsed, or when ctx ends.
// A broker that does not answer ends the stream only once its last word is too old.
func (c *call) holdRights(ctx context.Context) error {
	const mostUnconfirmed = 3 * sessions.RightsLifetime
	ticks := time.NewTicker(sessions.RightsLifetime)
	defer ticks.Stop()
	for confirmed := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
		}
		inTime, cancel := context.WithDeadline(ctx, confirmed.Add(mostUnconfirmed))
		err := c.login.Recheck(inTime)
		if err == nil {
			err = c.Recheck(inTime)
		}
		late := inTime.Err() != nil
		if cancel(); err == nil {
			confirmed = time.Now()
		} else if late || sessions.IsRefusal(err) {
			return err
		}
	}
}
