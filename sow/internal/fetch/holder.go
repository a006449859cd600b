package fetch

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/sow/internal/shown"
)

type topicPartition struct {
	topic  string
	number int32
}

// holder is one connection's filtered reading of one partition of a table. It keeps the
// heldKeys, loads them, and keeps the ledger ahead of them. Any goroutine may use it.
type holder struct {
	server *Server
	topicPartition
	// filter is the latest of those with one ID.
	filter atomic.Pointer[filters.Filter]
	// ledger is nil if the reader is allowed every key.
	ledger *shown.Set
	life   context.Context
	end    context.CancelFunc

	mu    sync.Mutex
	keys  heldKeys
	began time.Time // of the run
	// charged and unsure are its part in the server's counts.
	charged, unsure int64
	// stopLoad is set during a load. The next waits for retryAt.
	stopLoad context.CancelFunc
	retryAt  time.Time
	failures int
	renewal  *time.Timer
}

func (r *reader) Changes(topic string, partition int32, filter *filters.Filter) fetches.Changes {
	return r.holderOf(topicPartition{topic, partition}, filter)
}

func (r *reader) holderOf(at topicPartition, filter *filters.Filter) *holder {
	h := r.holders[at]
	if h == nil || !showSame(h.filter.Load(), filter) {
		r.dropHolder(at)
		for other := range r.holders {
			if len(r.holders) < maxCursors {
				break
			}
			r.dropHolder(other)
		}
		h = r.server.newHolder(at, filter)
		r.holders[at] = h
	}
	h.filter.Store(filter)
	return h
}

func (r *reader) dropHolder(at topicPartition) {
	if h := r.holders[at]; h != nil {
		h.end()
		delete(r.holders, at)
	}
}

func (s *Server) newHolder(at topicPartition, filter *filters.Filter) *holder {
	h := &holder{server: s, topicPartition: at, keys: runFrom(noOffset, false), began: time.Now()}
	h.filter.Store(filter)
	h.life, h.end = context.WithCancel(context.Background())
	if audience := filter.Audience(); audience != "" {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ledger, h.renewal = s.ledger.Open(at.topic, audience), time.AfterFunc(shown.RenewEvery, h.renew)
	}
	context.AfterFunc(h.life, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.settle(); h.ledger != nil {
			h.renewal.Stop()
			h.ledger.Close()
		}
	})
	return h
}

// expect notes where the reader fetches from the real topic, so that its keys are loaded
// before any change comes. That is only a head start, so the loop need not wait for it.
func (h *holder) expect(offset int64) {
	if h.mu.TryLock() {
		defer h.mu.Unlock()
		h.moveTo(offset)
	}
}

// moveTo needs mu.
func (h *holder) moveTo(offset int64) {
	if offset != h.keys.next {
		h.restart(offset, offset == 0)
		h.settle()
	}
	h.startLoad()
}

// restart begins a run. It needs mu.
func (h *holder) restart(offset int64, empty bool) {
	if h.stopLoad != nil {
		h.stopLoad()
	}
	h.keys, h.began, h.stopLoad = runFrom(offset, empty), time.Now(), nil
}

// settle follows each change to the keys, and gives them up if there is no room. It needs mu.
func (h *holder) settle() {
	s, size, ended := h.server, int64(h.keys.size()), h.life.Err() != nil
	if total := s.heldKeys.Add(size - h.charged); ended || total > s.limits.HeldKeys && size > h.charged {
		s.heldKeys.Add(-size)
		size = 0
		h.restart(h.keys.next, false)
		h.putOffLoad()
	}
	var unsure int64
	if !ended && !h.keys.sure() {
		unsure = 1
	}
	s.unsure.Add(unsure - h.unsure)
	h.charged, h.unsure = size, unsure
}

// sendRows is for a part of a snapshot, of which the first finds the reader holding nothing.
func (h *holder) sendRows(ctx context.Context, keys []shown.Key, first bool, to int64) error {
	if err := h.store(ctx, keys); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if first {
		h.restart(to, true)
	}
	h.keys.send(keys, to)
	h.settle()
	return nil
}

// store must have returned before the keys' rows are sent.
func (h *holder) store(ctx context.Context, keys []shown.Key) error {
	if h.ledger == nil {
		return nil
	}
	if err := h.ledger.Add(ctx, h.number, keys); err != nil {
		return fmt.Errorf("store which rows it is shown: %w", err)
	}
	return nil
}

func (h *holder) Pick(ctx context.Context, changes []filters.Change, from, to, highWatermark int64) ([]filters.Change, error) {
	keys := make([]shown.Key, len(changes))
	var sent, hidden []shown.Key
	for i, change := range changes {
		if keys[i] = shown.KeyOf(change.Key); change.Shown {
			sent = append(sent, keys[i])
		} else {
			hidden = append(hidden, keys[i])
		}
	}
	if err := h.store(ctx, sent); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	var allowed map[shown.Key]bool
	// A run that begins while the ledger is asked has another time to ask for.
	for asked := (time.Time{}); ; {
		if h.moveTo(from); h.keys.sure() || h.ledger == nil || len(hidden) == 0 || asked.Equal(h.began) {
			break
		}
		asked = h.began
		h.mu.Unlock()
		found, err := h.ledger.Among(ctx, h.number, hidden, asked)
		if h.mu.Lock(); err != nil {
			return nil, fmt.Errorf("find which rows it was shown: %w", err)
		}
		allowed = found
	}
	picked := h.keys.pick(changes, keys, func(key shown.Key) bool { return h.ledger == nil || allowed[key] }, to, highWatermark)
	h.settle()
	return picked, nil
}
