//go:build !long

package harness

const long = false
