package harness

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
)

// Seed gives the variable SEED, or else a new seed, which the caller should print.
func Seed(t *testing.T) uint64 {
	text := os.Getenv("SEED")
	if text == "" {
		return rand.Uint64N(1e6)
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	Must(t, err)
	return seed
}
