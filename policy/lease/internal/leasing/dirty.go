package leasing

import (
	"sync"

	"penstock/internal/wake"
)

// maxDirtyKeys is where a list of keys gives way to looking at every lease.
const maxDirtyKeys = 1 << 16

// dirtyKeys has the keys of the leases that the reconciler has to look at.
type dirtyKeys struct {
	wake wake.Signal

	mu   sync.Mutex
	keys map[string]struct{}
	all  bool
}

func newDirtyKeys() *dirtyKeys {
	return &dirtyKeys{wake: wake.New(), keys: make(map[string]struct{})}
}

func (d *dirtyKeys) add(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.all = d.all || len(d.keys) >= maxDirtyKeys; !d.all {
		d.keys[key] = struct{}{}
	}
	d.wake.Send()
}

func (d *dirtyKeys) addAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.all = true
	d.wake.Send()
}

func (d *dirtyKeys) take() (keys map[string]struct{}, all bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys, all = d.keys, d.all
	d.keys, d.all = make(map[string]struct{}), false
	return keys, all
}
