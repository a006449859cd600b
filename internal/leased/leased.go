// Package leased is what writers inside the proxy need to know of producer leases.
// The feature that grants them offers both interfaces, for any goroutine.
package leased

import "strings"

// TokenPrefix opens the principal of those who write with a token of the HTTP API.
// They are one holder, whatever their proxies and producer ids. No Kafka client's has it.
const TokenPrefix = "Token:"

// HTTPClientID is the client id of those who write over HTTP. One user's are one holder, as a token's are.
const HTTPClientID = "penstock-http"

// NamesUser is false of a principal such as Mechanism:OAUTHBEARER, which stands for all whose names the proxy cannot tell.
func NamesUser(principal string) bool { return strings.HasPrefix(principal, "User:") }

// Rules is what the config says.
type Rules interface {
	// Leases reports whether a write to the topic may take a lease.
	Leases(topic string) bool
	// LeasesPartitions reports whether each partition of the topic has one writer at a time.
	LeasesPartitions(topic string) bool
	// ClaimTargets gives, for each claim topic, the topic that its records are written to.
	ClaimTargets() map[string]string
}

// Holders is what is held now.
type Holders interface {
	// HeldPartitions gives the partitions of a topic whose lease has a holder.
	HeldPartitions(topic string) (map[int32]bool, error)
}
