package commit

import (
	"testing"

	"penstock/internal/testkit"
)

func TestTheHolderOfASharedIDIsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "writer1.txt")
	testkit.ExpectStored(samples, samples.State(), holders(), "routes:0")
}
