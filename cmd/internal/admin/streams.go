package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"penstock/feature/api"
)

// streams is the calls that have no time limit, so that they can be ended. There
// is at most one for each connection.
type streams struct {
	mutex  sync.Mutex
	open   map[*call]context.CancelFunc
	closed bool
}

// add makes a call's context one that can be ended, until remove is called.
func (s *streams) add(c *call) (remove func()) {
	ctx, cancel := context.WithCancel(c.Request.Context())
	c.Request = c.Request.WithContext(ctx)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.open == nil {
		s.open = map[*call]context.CancelFunc{}
	}
	if s.open[c] = cancel; s.closed {
		cancel()
	}
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.open, c)
		cancel()
		c.ExtendDeadline() // for the end of an answer that was quiet for long
	}
}

func (s *streams) review(tokens []Token) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for c, cancel := range s.open {
		if c.recheck(tokens) != nil {
			cancel()
		}
	}
}

func (s *streams) endAll() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.closed = true
	for _, cancel := range s.open {
		cancel()
	}
}

// recheck fails if the caller's token has gone or has other rights now.
func (c *call) recheck(tokens []Token) error {
	now, err := c.identify(tokens)
	if err == nil && (now.Role != c.token.Role || !slices.Equal(now.Topics, c.token.Topics)) {
		return api.Refuse(http.StatusServiceUnavailable, "the token's rights have just changed; try again")
	}
	return err
}
