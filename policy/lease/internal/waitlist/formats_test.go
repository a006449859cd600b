package waitlist

import (
	"testing"

	"penstock/internal/testkit"
)

func TestAStoredPlaceIsReadWhole(t *testing.T) {
	const key = Prefix + "files.claim/3k9f"
	samples := testkit.ReadSamples(t, "format1.txt")
	enter := Find(samples.State(), waitingAt(samples.Value(key)), "files.claim", key+"again").Enter
	samples.ExpectWhole(key, enter.Put[0].Value, nil)
}
