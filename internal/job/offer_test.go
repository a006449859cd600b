package job

import (
	"fmt"
	"slices"
	"testing"

	"penstock/internal/testkit"
)

func TestAnOfferOfManyJobsIsStoredWholeAndLeavesNoPageBehind(t *testing.T) {
	t.Parallel()
	node := testkit.NewNode(t, testkit.Kafka(t))
	node.Join()
	self, _ := node.Control.Self()
	jobs := make([]string, 20_000)
	for i := range jobs {
		jobs[i] = fmt.Sprintf("sow/%0249d", i)
	}
	for _, count := range []int{len(jobs), offerPageJobs + 1, 0} {
		for _, command := range merge(writeOffer(node.Control.State(), self, jobs[:count])) {
			if result, err := node.Control.Apply(testkit.Context(t), command); err != nil || !result.Won {
				t.Fatalf("an offer of %d jobs was not stored: %v", count, err)
			}
		}
		if got := readOffer(node.Control.State(), self).Jobs; !slices.Equal(got, jobs[:count]) {
			t.Fatalf("an offer of %d jobs was read as one of %d", count, len(got))
		}
	}
	if left := node.Control.State().Len(); left != 0 {
		t.Errorf("an empty offer left %d entries", left)
	}
}
