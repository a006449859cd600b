//go:build long

package harness

const long = true
