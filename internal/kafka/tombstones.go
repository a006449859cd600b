package kafka

import (
	"strconv"
	"time"
)

// DeleteRetention is the setting for how long a compacted topic keeps a tombstone.
const DeleteRetention = "delete.retention.ms"

// TombstoneRetention reads that from a topic's settings. It is Kafka's default if they lack it.
func TombstoneRetention(configs map[string]string) time.Duration {
	text, set := configs[DeleteRetention]
	if !set {
		return 24 * time.Hour
	}
	milliseconds, _ := strconv.ParseInt(text, 10, 44) // saturates
	return time.Duration(milliseconds) * time.Millisecond
}

// StillHasTombstones reports whether a reader that begins now will find all that were written since some time.
// It leaves half of their retention for the reading.
func StillHasTombstones(configs map[string]string, since time.Time) bool {
	away := time.Since(since)
	return away >= 0 && away < TombstoneRetention(configs)/2
}
