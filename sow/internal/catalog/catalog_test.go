package catalog

import (
	"encoding/json"
	"testing"

	"penstock/internal/testkit"
)

func TestStoredDefinitionsAreReadWholeAndCauseNoRebuild(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	read := Read(samples.State())
	tables, invalid := read.Compile(nil)
	if len(invalid) > 0 {
		t.Fatal(invalid)
	}
	revisions := map[string]string{}
	for _, table := range tables {
		put := read.Define(read.Definitions[table.Name]).Put[0]
		samples.ExpectWhole(put.Key, put.Value, nil)
		revisions[table.Name] = table.Revision
		if request, asked := read.rebuilds[table.Name]; asked {
			put = read.Rebuild(table, true).Put[0]
			text, err := json.Marshal(map[string]any{"format": 1, "rebuild": request})
			if samples.ExpectWhole(put.Key, string(text), err); !table.AcceptsLoss("an earlier revision") {
				t.Errorf("the consent to a loss is void, since the shape is now %s", table.BaseDigest())
			}
		}
	}
	// A table whose revision differs from that in its job's progress is built again.
	text, err := json.Marshal(revisions)
	samples.ExpectWhole("revisions", string(text), err)

	// The edition's value is never read: only its key and its generation count.
	edition := read.Drop("shops").If[0]
	if samples.ExpectWhole(edition.Key, samples.Value(edition.Key), nil); edition.Generation == 0 {
		t.Error("a change would not be conditional on the stored edition")
	}
}
