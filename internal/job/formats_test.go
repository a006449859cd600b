package job

import (
	"encoding/json"
	"testing"

	"penstock/internal/testkit"
)

func TestProgressOfFormat2AndWhatGoesWithItAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format2.txt")
	progress, err := decodeProgress(samples.Value("sow/orders.sow"))
	samples.ExpectWhole("sow/orders.sow", encode(progress), err)
	var made offer
	err = json.Unmarshal([]byte(samples.Value(offerPrefix+"x7k2")), &made)
	samples.ExpectWhole(offerPrefix+"x7k2", encode(made), err)
	var began begun
	err = json.Unmarshal([]byte(samples.Value(begunPrefix+"sow/orders.sow")), &began)
	samples.ExpectWhole(begunPrefix+"sow/orders.sow", encode(began), err)
}

func TestStoredOwnersAndOffersAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	samples.ExpectWhole(ownerPrefix+"sow/orders.sow", encode(readOwnership(samples.State(), "sow/orders.sow")), nil)
	var made offer
	err := json.Unmarshal([]byte(samples.Value(offerPrefix+"x7k2")), &made)
	samples.ExpectWhole(offerPrefix+"x7k2", encode(made), err)
}
