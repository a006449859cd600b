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
	made := readOffer(samples.State(), "x7k2")
	if len(made.Jobs) != 2 {
		t.Fatalf("two pages of one job gave %v", made.Jobs)
	}
	for page := range made.Jobs {
		samples.ExpectWhole(offerKey("x7k2", page), encode(offer{Format: made.Format, Jobs: made.Jobs[page : page+1]}), nil)
	}
	var began begunEntry
	err = json.Unmarshal([]byte(samples.Value(begunPrefix+"sow/orders.sow")), &began)
	samples.ExpectWhole(begunPrefix+"sow/orders.sow", encode(began), err)
}

func TestStoredOwnersAndOffersAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	samples.ExpectWhole(ownerPrefix+"sow/orders.sow", encode(readOwner(samples.State(), "sow/orders.sow")), nil)
	samples.ExpectWhole(offerPrefix+"x7k2", encode(readOffer(samples.State(), "x7k2")), nil)
}
