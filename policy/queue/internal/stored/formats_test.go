package stored

import (
	"errors"
	"testing"

	"penstock/internal/testkit"
)

func TestStoredRequestsCursorsAndJobsAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "format1.txt")
	for _, verb := range []Verb{Acknowledge, Leave, Sync, StartPull, CancelPull, Redrive, Purge, Reset} {
		request, err := Decode[Request]([]byte(samples.Value("request/" + string(verb))))
		samples.ExpectWhole("request/"+string(verb), string(Encode(request)), err)
	}
	cursors, err := Decode[Cursors]([]byte(samples.Value("cursors")))
	samples.ExpectWhole("cursors", string(Encode(cursors)), err)
	samples.ExpectWhole("partitions", string(Encode(map[string]int32{
		"requests": Requests, "handed": HTTP, "moved": Moved, "suspects": Suspects, "redriven": Redriven, "first_retry": FirstRetry, "all": LogPartitions,
	})), nil)

	delivery, deliveryErr := ReadDelivery(samples.Record("delivery"))
	entry, entryErr := ReadEntry(samples.Record("entry"))
	letter, letterErr := ReadDeadLetter(samples.Record("letter"))
	if err := errors.Join(deliveryErr, entryErr, letterErr); err != nil {
		t.Fatal(err)
	}
	samples.ExpectRecord("delivery", delivery.Delivery("jobs.mailers", 0))
	samples.ExpectRecord("entry", entry.Entry("log", Moved))
	samples.ExpectRecord("letter", letter.DeadLetter("jobs.mailers.dlq", "mailers", *letter.DeadReason))
}

func TestTheFieldsForLeaversAndForThePlaceAreReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "additions1.txt")
	for _, key := range []string{"request/skip", "request/sync"} {
		request, err := Decode[Request]([]byte(samples.Value(key)))
		samples.ExpectWhole(key, string(Encode(request)), err)
	}
	envelope, err := Decode[Envelope]([]byte(samples.Value("envelope")))
	samples.ExpectWhole("envelope", string(Encode(envelope)), err)
	state, err := Decode[State]([]byte(samples.Value("state")))
	samples.ExpectWhole("state", string(Encode(state)), err)
}

func TestAnAckThatSparesDeadLettersIsReadWhole(t *testing.T) {
	samples := testkit.ReadSamples(t, "not_dead1.txt")
	request, err := Decode[Request]([]byte(samples.Value("request/judge")))
	samples.ExpectWhole("request/judge", string(Encode(request)), err)
}
