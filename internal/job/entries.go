package job

import (
	"encoding/json"

	"penstock/internal/control"
)

const (
	keyPrefix   = "job/"
	ownerPrefix = keyPrefix + "owner/"
	begunPrefix = keyPrefix + "begun/"
	// format is the version of an ownerEntry and of a begunEntry.
	format = 1
	// maxMergedBytes is well within a command's limit, whatever escaping adds.
	maxMergedBytes = 32 << 10
)

// ownerEntry is the value under ownerPrefix and a job's name.
type ownerEntry struct {
	Format int             `json:"format"`
	Proxy  control.ProxyID `json:"proxy"`
	trouble
}

// trouble is what keeps a job from moving.
type trouble struct {
	Error   string `json:"error,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
}

// begunEntry is the value under begunPrefix and a job's name. It tells a job whose progress was deleted from a new one.
type begunEntry struct {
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

// readOwner names nobody for an entry that is absent or damaged. Every
// format keeps the proxy field, so a newer owner is respected.
func readOwner(state *control.State, job string) (held ownerEntry) {
	if entry, found := state.Get(ownerPrefix + job); !found || json.Unmarshal([]byte(entry.Value), &held) != nil {
		return ownerEntry{}
	}
	return held
}

// TransientPrefixes is this package's part of control.Config.TransientPrefixes.
func TransientPrefixes() []string { return []string{offerPrefix, offerPagePrefix, ownerPrefix} }

// appendWrite adds the command, if one is needed, that gives a key a value. An
// empty value deletes it.
func appendWrite(commands []control.Command, state *control.State, key, value string) []control.Command {
	if command := control.Set(state, key, value); command.If != nil {
		return append(commands, command)
	}
	return commands
}

// merge joins commands, so that thousands of jobs take a few records. A joined one wins or loses whole.
func merge(commands []control.Command) (merged []control.Command) {
	size := maxMergedBytes
	for _, command := range commands {
		bytes := 2 * len(command.If[0].Key)
		for _, put := range command.Put {
			bytes += len(put.Value)
		}
		if size += bytes; size > maxMergedBytes {
			merged, size = append(merged, control.Command{}), bytes
		}
		last := &merged[len(merged)-1]
		last.If, last.Put, last.Delete = append(last.If, command.If...), append(last.Put, command.Put...), append(last.Delete, command.Delete...)
	}
	return merged
}
