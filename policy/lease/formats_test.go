package lease

import (
	"testing"

	"penstock/internal/testkit"
	"penstock/policy/lease/internal/stamp"
	"penstock/policy/lease/internal/stored"
)

func TestStoredLeasesAndStampsAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	for _, resource := range []stored.Resource{{Topic: "ledger", Partition: 3}, {Topic: "ledger", Partition: stored.WholeTopic, Trial: true}} {
		record, err := stored.Decode(samples.Value(resource.Key()), 99)
		if err != nil {
			t.Fatal(err)
		}
		samples.ExpectWhole(resource.Key(), record.Encode(), nil)
	}
	for partition := range int32(3) {
		key := stamp.Key(stored.Resource{Topic: "ledger", Partition: partition})
		record, err := stamp.Decode(samples.Value(key))
		samples.ExpectWhole(key, record.Encode(), err)
	}
}

func TestStoredFormerHoldersAreKnownAgain(t *testing.T) {
	samples := testkit.ReadSamples(t, "former1.txt")
	record, err := stored.Decode(samples.Value("lease/ledger/0"), 99)
	if err != nil {
		t.Fatal(err)
	}
	samples.ExpectWhole("lease/ledger/0", record.Encode(), nil)
	for _, p := range []stored.Producer{
		{Principal: "User:billing", Address: "192.0.2.9", ClientID: "any", ID: 1001},
		{Principal: "User:billing", Address: "192.0.2.1", ClientID: "writer-1", ID: stored.NoID, ClaimTopic: "ledger.claim"},
	} {
		if !record.Remembers(p) {
			t.Errorf("%s is forgotten", p)
		}
	}
}
