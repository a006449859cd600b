//go:build kafka && long && soak

package e2e

import (
	"slices"
	"testing"

	"penstock/e2e/harness"
)

func TestSoakLeases(t *testing.T) {
	faults := slices.Repeat([]chaosFault{freezeProxy, killProxy}, 4)
	faults = append(faults, moveLeaders, moveLeaders, restartBroker, killBroker)
	runChaos(t, startChaosCluster(t), chaosPlan{seed: harness.Seed(t), partitionsPerMode: 12, faults: faults, handovers: 200})
}
