package job

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"penstock/internal/control"
)

const (
	// An offer's first page is under offerPrefix and the proxy's id, and its later ones under offerPagePrefix.
	offerPrefix, offerPagePrefix = keyPrefix + "offer/", keyPrefix + "offer-page/"
	// offerPageJobs keeps a page of the longest names within a command's limit.
	offerPageJobs = 500
)

// offer lists jobs that a proxy can run. Its format is that of the progress which the proxy writes.
type offer struct {
	Format int      `json:"format"`
	Jobs   []string `json:"jobs"`
}

func offerKey(proxy control.ProxyID, page int) string {
	if page == 0 {
		return offerPrefix + string(proxy)
	}
	return fmt.Sprint(offerPagePrefix, proxy, "/", page)
}

// readOffer joins a proxy's pages, up to one that is absent or damaged.
func readOffer(state *control.State, proxy control.ProxyID) (whole offer) {
	for page := 0; ; page++ {
		var part offer
		if entry, _ := state.Get(offerKey(proxy, page)); json.Unmarshal([]byte(entry.Value), &part) != nil {
			return whole
		}
		whole = offer{Format: part.Format, Jobs: append(whole.Jobs, part.Jobs...)}
	}
}

// writeOffer gives the commands that record this proxy's offer, and clear those of dead proxies.
func writeOffer(state *control.State, self control.ProxyID, jobs []string) (commands []control.Command) {
	written := map[string]bool{}
	for page := range slices.Chunk(jobs, offerPageJobs) {
		key := offerKey(self, len(written))
		commands, written[key] = appendWrite(commands, state, key, encode(offer{Format: progressFormat, Jobs: page})), true
	}
	for _, prefix := range []string{offerPrefix, offerPagePrefix} {
		for key := range state.Range(prefix) {
			id, _, _ := strings.Cut(strings.TrimPrefix(key, prefix), "/")
			if proxy := control.ProxyID(id); !written[key] && (proxy == self || !state.Alive(proxy)) {
				commands = appendWrite(commands, state, key, "")
			}
		}
	}
	return commands
}
