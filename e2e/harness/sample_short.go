//go:build !long

package harness

// Long is true with the build tag long.
const Long = false
