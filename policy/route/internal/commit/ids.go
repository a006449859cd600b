package commit

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"penstock/internal/control"
	"penstock/internal/kafka"
)

// spareIDs is how many ids a proxy goes through while they are stuck.
const spareIDs = 8

// holder is the proxy that has a shared id. It has fenced all that had the id before.
type holder struct {
	Proxy control.ProxyID `json:"proxy"`
}

func holders() control.Collection[holder] {
	return control.Collection[holder]{Prefix: "route/writer/", Format: 1}
}

// sharedIDs gives each proxy a numbered transactional id. That of a proxy which has gone is used again.
type sharedIDs struct {
	cluster *kafka.Client
	control *control.Log
	fences  sync.Map // name → func(context.Context) (bool, error)

	// These belong to the Committer's goroutine. heldAs is the proxy's id when it last took one.
	heldAs  control.ProxyID
	skipped int
}

// liveHolder gives nobody for an entry that cannot be read.
func liveHolder(state *control.State, name string) control.ProxyID {
	if found, _ := holders().Get(state, name); found != nil && state.Alive(found.Proxy) {
		return found.Proxy
	}
	return ""
}

func (ids *sharedIDs) stillHeld() bool {
	self, _ := ids.control.Self()
	return self == ids.heldAs
}

// skip has take try the next id.
func (ids *sharedIDs) skip() { ids.skipped = (ids.skipped + 1) % spareIDs }

func (ids *sharedIDs) take(ctx context.Context) (*writer, error) {
	state, err := ids.control.Sync(ctx)
	if err != nil {
		return nil, err
	}
	self, _ := ids.control.Self()
	if !state.Alive(self) {
		return nil, errors.New("this proxy is not a member of the control log")
	}
	var name string
	for number, free := 0, 0; free <= ids.skipped; number++ {
		name = fmt.Sprint("routes:", number)
		if other := liveHolder(state, name); other == "" || other == self {
			free++
		}
	}
	w, err := ids.open(ctx, name)
	if err == nil && liveHolder(state, name) != self {
		err = ids.control.Edit(ctx, func(now control.ProxyID, state *control.State) (control.Command, error) {
			if other := liveHolder(state, name); now != self || other != "" && other != self {
				return control.Command{}, errors.New("another proxy was first to take the transactional id")
			}
			return holders().Set(state, name, &holder{self}), nil
		})
		if err == nil {
			w, err = ids.open(ctx, name) // a proxy that lost the race may have had it since
		}
	}
	if err != nil {
		return nil, err
	}
	ids.heldAs = self
	return w, nil
}

func (ids *sharedIDs) open(ctx context.Context, name string) (*writer, error) {
	ctx, cancel := context.WithTimeout(ctx, coordinatorTimeout)
	defer cancel()
	transactions, err := ids.cluster.NewTransactions(ctx, ids.cluster.TransactionalID(name))
	if err != nil {
		ids.skip()
		return nil, err
	}
	return &writer{transactions, name}, nil
}

// fence ends the use of a shared id by proxies that have gone. A live holder
// is left alone: it commits nothing more for a job that it has handed over.
func (ids *sharedIDs) fence(ctx context.Context, name string) error {
	if name == "" || liveHolder(ids.control.State(), name) != "" {
		return nil
	}
	shared, _ := ids.fences.LoadOrStore(name, kafka.Shared(ids.cluster, func(ctx context.Context) (_ bool, err error) {
		if liveHolder(ids.control.State(), name) == "" {
			_, err = ids.cluster.NewProducer(ctx, ids.cluster.TransactionalID(name))
		}
		return true, err
	}))
	_, err := shared.(func(context.Context) (bool, error))(ctx)
	return err
}

// abortOrphans ends the transactions that dead proxies left open, which hold up readers. It does not wait, as one may be stuck.
func (ids *sharedIDs) abortOrphans(ctx context.Context) {
	state := ids.control.State()
	for _, name := range holders().Names(state) {
		if liveHolder(state, name) == "" {
			go func() { _ = ids.fence(ctx, name) }() // failing that, the transaction times out
		}
	}
}
