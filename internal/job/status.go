package job

import (
	"maps"
	"slices"

	"penstock/internal/control"
)

// Status is one job, as any proxy sees it.
type Status struct {
	Name string `json:"name"`
	// Owner is empty while no live proxy has the job.
	Owner        control.ProxyID `json:"owner,omitempty"`
	OwnerAddress string          `json:"owner_address,omitempty"`
	Local        bool            `json:"local"`
	// Error ended the owner's last run, or holds it up. It clears once a run makes progress.
	Error string `json:"error,omitempty"`
	// Stopped means that the owner has given up until the job is changed.
	Stopped bool `json:"stopped,omitempty"`
}

// Status lists the configured jobs by name. It does no I/O.
func (r *Runner) Status() []Status {
	list := []Status{}
	for _, name := range slices.Sorted(maps.Keys(r.configured())) {
		list = append(list, r.StatusOf(name))
	}
	return list
}

// StatusOf is Status for one job.
func (r *Runner) StatusOf(name string) Status {
	self, _ := r.control.Self()
	state := r.control.State()
	held := readOwner(state, name)
	owner, alive := state.Proxy(held.Proxy)
	if !alive {
		return Status{Name: name}
	}
	return Status{Name: name, Owner: owner.ID, OwnerAddress: owner.Address, Local: owner.ID == self, Error: held.Error, Stopped: held.Stopped}
}
