package job

import (
	"encoding/json"
	"maps"
	"slices"

	"penstock/internal/control"
)

const (
	keyPrefix   = "job/"
	ownerPrefix = keyPrefix + "owner/"
	begunPrefix = keyPrefix + "begun/"
	// format is the version of ownerships and of begun.
	format = 1
)

// ownership is the value under ownerPrefix and a job's name.
type ownership struct {
	Format int             `json:"format"`
	Proxy  control.ProxyID `json:"proxy"`
	trouble
}

// trouble is what keeps a job from moving.
type trouble struct {
	Error   string `json:"error,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
}

// begun is the value under begunPrefix and a job's name. It tells a job whose progress was deleted from a new one.
type begun struct {
	Format           int    `json:"format"`
	Revision         string `json:"revision"`
	OutputID         string `json:"output_id"`
	OutputPartitions int    `json:"output_partitions"`
}

func encode(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // the stored types hold nothing that JSON cannot express
	}
	return string(data)
}

// readOwnership names nobody for an entry that is absent or damaged. Every
// format keeps the proxy field, so a newer owner is respected.
func readOwnership(state *control.State, job string) (held ownership) {
	if entry, found := state.Get(ownerPrefix + job); !found || json.Unmarshal([]byte(entry.Value), &held) != nil {
		return ownership{}
	}
	return held
}

// plan says who should own each job, given the live owners and each job's
// candidates. Moving a job costs its state, so one moves only to even out a
// difference of two or more. Every proxy computes the same plan.
func plan(owners map[string]control.ProxyID, candidates map[string][]control.ProxyID) map[string]control.ProxyID {
	wanted, load := map[string]control.ProxyID{}, map[control.ProxyID]int{}
	for job, owner := range owners {
		if slices.Contains(candidates[job], owner) {
			wanted[job] = owner
			load[owner]++
		}
	}
	jobs := slices.Sorted(maps.Keys(candidates))
	for moved := true; moved; {
		moved = false
		for _, job := range jobs {
			idlest := slices.MinFunc(candidates[job], func(a, b control.ProxyID) int { return load[a] - load[b] })
			owner, placed := wanted[job]
			if placed && (load[idlest]+1 >= load[owner] || len(wanted) < len(jobs)) {
				continue
			}
			load[owner]--
			load[idlest]++
			wanted[job], moved = idlest, true
		}
	}
	return wanted
}

// TransientPrefixes is this package's part of control.Config.TransientPrefixes.
func TransientPrefixes() []string { return []string{offerPrefix, offerPagePrefix, ownerPrefix} }
