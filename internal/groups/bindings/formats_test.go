package bindings

import (
	"testing"

	"penstock/internal/testkit"
)

func TestStoredBindingsAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	testkit.ExpectStored(samples, samples.State(), entries(), "billing")
}
