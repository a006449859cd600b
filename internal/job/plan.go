package job

import (
	"maps"
	"slices"
	"strings"

	"penstock/internal/control"
)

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

// readAssignments reads the live owners and candidates, with this proxy offering the
// given jobs. Its commands record that offer and clear those of dead proxies.
func readAssignments(state *control.State, self control.ProxyID, offered []string) (
	owners map[string]control.ProxyID, candidates map[string][]control.ProxyID, commands []control.Command,
) {
	owners, candidates = map[string]control.ProxyID{}, map[string][]control.ProxyID{}
	for key := range state.Range(ownerPrefix) {
		job := strings.TrimPrefix(key, ownerPrefix)
		if owner := readOwner(state, job).Proxy; state.Alive(owner) {
			owners[job] = owner
		}
	}
	// A proxy that writes an older format of progress cannot read this one's. So a job stays
	// among such proxies until the last has gone, and once it has left them it never goes back.
	older, isOlder := map[string][]control.ProxyID{}, map[control.ProxyID]bool{}
	for _, proxy := range state.Proxies() {
		made := offer{Format: progressFormat, Jobs: offered}
		if proxy.ID != self {
			made = readOffer(state, proxy.ID)
		}
		among := candidates
		if isOlder[proxy.ID] = len(made.Jobs) > 0 && made.Format < progressFormat; isOlder[proxy.ID] {
			among = older
		}
		for _, job := range made.Jobs {
			among[job] = append(among[job], proxy.ID)
		}
	}
	for job, proxies := range older {
		if owner, owned := owners[job]; !owned || isOlder[owner] || len(candidates[job]) == 0 {
			candidates[job] = proxies
		}
	}
	offered = slices.DeleteFunc(offered, func(job string) bool { return !slices.Contains(candidates[job], self) })
	return owners, candidates, writeOffer(state, self, offered)
}
