package queue

import (
	"encoding/json"
	"errors"
	"testing"

	"penstock/internal/job"
	"penstock/internal/testkit"
	"penstock/policy/queue/internal/lifecycle"
	"penstock/policy/queue/internal/stored"
)

func TestAStoredCreationAndStateAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	log := samples.State()
	testkit.ExpectStored(samples, log, lifecycle.Creations(), "mailers")

	var progress job.Progress
	began, err := lifecycle.Creations().Get(log, "mailers")
	if err := errors.Join(err, json.Unmarshal([]byte(samples.Value("notes")), &progress.Notes)); err != nil {
		t.Fatal(err)
	}
	state, err := lifecycle.StateIn(progress, began)
	samples.ExpectWhole("notes", string(stored.Encode(map[string]string{stored.CreationNote: began.ID, stored.StateNote: string(stored.Encode(state))})), err)
}

func TestAStateOfFormat2IsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format2.txt")
	state, err := stored.Decode[stored.State]([]byte(samples.Value("state")))
	samples.ExpectWhole("state", string(stored.Encode(state)), err)
	cursors, err := stored.Decode[stored.Cursors]([]byte(samples.Value("cursors")))
	samples.ExpectWhole("cursors", string(stored.Encode(cursors)), err)
}
