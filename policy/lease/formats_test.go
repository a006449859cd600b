package lease

import (
	"testing"

	"penstock/internal/testkit"
	"penstock/policy/lease/internal/ledger"
	"penstock/policy/lease/internal/stamp"
)

func TestStoredLeasesAndStampsAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	for _, resource := range []ledger.Resource{{Topic: "ledger", Partition: 3}, {Topic: "ledger", Partition: ledger.WholeTopic, Trial: true}} {
		record, err := ledger.Decode(samples.Value(resource.Key()), 99)
		if err != nil {
			t.Fatal(err)
		}
		samples.ExpectWhole(resource.Key(), record.Encode(), nil)
	}
	for partition := range int32(3) {
		key := stamp.Key(ledger.Resource{Topic: "ledger", Partition: partition})
		record, err := stamp.Decode(samples.Value(key))
		samples.ExpectWhole(key, record.Encode(), err)
	}
}

func TestStoredFormerHoldersAreKnownAgain(t *testing.T) {
	samples := testkit.ReadSamples(t, "former1.txt")
	record, err := ledger.Decode(samples.Value("lease/ledger/0"), 99)
	if err != nil {
		t.Fatal(err)
	}
	samples.ExpectWhole("lease/ledger/0", record.Encode(), nil)
	for _, p := range []ledger.Producer{
		{Principal: "User:billing", Address: "192.0.2.9", ClientID: "any", ID: 1001},
		{Principal: "User:billing", Address: "192.0.2.1", ClientID: "writer-1", ID: ledger.NoID, Claim: "ledger.claim"},
	} {
		if !record.Remembers(p) {
			t.Errorf("%s is forgotten", p)
		}
	}
}
