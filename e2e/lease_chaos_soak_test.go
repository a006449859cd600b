//go:build kafka && long && soak

package e2e

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"penstock/e2e/harness"
)

func soakSeed(t *testing.T) uint64 {
	seed := rand.Uint64N(1e6)
	if text := os.Getenv("SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		harness.Must(t, err)
	}
	return seed
}

func TestSoakLeases(t *testing.T) {
	faults := slices.Repeat([]chaosFault{freezeProxy, killProxy}, 4)
	faults = append(faults, moveLeaders, moveLeaders, restartBroker, killBroker)
	runChaos(t, startChaosCluster(t), chaosPlan{seed: soakSeed(t), partitionsPerMode: 12, faults: faults, handovers: 200})
}
