package copies

import (
	"testing"

	"penstock/internal/testkit"
)

func TestStoredCopiesAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	testkit.ExpectStored(samples, samples.State(), storedRecords(), "orders.sow")
}
