package job_test

import (
	"encoding/json"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestAJobFollowsChangesToItsTopics(t *testing.T) {
	w := newWorld(t)
	ctx, admin := testkit.Context(t), kadm.NewClient(w.client)
	m := w.start(true, copyJob(copyRecords))
	w.write(4, 2)
	w.expectCopies(m, 1)

	_, err := admin.UpdatePartitions(ctx, 3, "in")
	w.check(err)
	w.connect() // to see the new partition
	w.write(6, 3)
	w.expectCopies(m, 1)

	_, err = admin.DeleteTopic(ctx, "out")
	w.check(err)
	_, err = admin.CreateTopic(ctx, 1, 1, nil, "out")
	w.check(err)
	w.expectCopies(m, 1)

	// The new source soon reaches past the old one's offsets.
	for _, topic := range []string{"in", "out"} {
		_, err = admin.DeleteTopic(ctx, topic)
		w.check(err)
	}
	for _, topic := range []string{"in", "out"} {
		_, err = admin.CreateTopic(ctx, 1, 1, nil, topic)
		w.check(err)
	}
	w.connect()
	w.written = 0
	w.write(20, 1)
	w.expectCopies(m, 1)
}

func TestRecordsDeletedBeforeTheyWereReadAreCounted(t *testing.T) {
	w := newWorld(t)
	first := w.start(true, copyJob(copyRecords))
	w.write(4, 1)
	w.expectCopies(first, 1)
	first.Stop()
	w.write(3, 1)
	var all kadm.Offsets
	all.AddOffset("in", 0, -1, -1)
	_, err := kadm.NewClient(w.client).DeleteRecords(testkit.Context(t), all)
	w.check(err)
	second := w.start(true, copyJob(copyRecords))
	w.check(second.Await(testkit.Context(t), "copy"))
	const name = "penstock_job_skipped_offsets_total"
	w.check(testutil.GatherAndCompare(second.Metrics, strings.NewReader(
		"# HELP "+name+" Source offsets that Kafka had deleted before the job read them.\n# TYPE "+name+" counter\n"+name+`{name="copy"} 3`+"\n"), name))
}

func TestAJobThatIsAheadOfItsSourceMissesNoNewRecord(t *testing.T) {
	w := newWorld(t)
	ctx := testkit.Context(t)
	first := w.start(true, copyJob(copyRecords))
	w.write(4, 1)
	w.expectCopies(first, 1)
	first.Stop()
	progress, err := w.start(false).Progress(ctx, "copy")
	w.check(err)

	progress.Sources[0].Offsets[0] += 2 // as if the source had lost two records
	value, err := json.Marshal(progress)
	w.check(err)
	key := []byte("copy")
	ahead := &kgo.Record{Topic: "_penstock.jobs", Partition: int32(crc32.ChecksumIEEE(key) % 16), Key: key, Value: value}
	w.check(w.client.ProduceSync(ctx, ahead).FirstErr())
	second := w.start(true, copyJob(copyRecords))
	testkit.Eventually(t, "the job to step back", func() bool {
		progress, err := second.Progress(ctx, "copy")
		return err == nil && progress.Sources[0].Offsets[0] == 4
	})
	w.write(4, 1)
	w.expectCopies(second, 1)
}

func TestTheTopicsThatAGlobMatchesCanBeFetchedFrom(t *testing.T) {
	w := newWorld(t)
	spec, ctx := copyJob(copyRecords), testkit.Context(t)
	spec.Sources = []job.Source{{Topic: "i*"}}
	m := w.start(false, spec)
	w.write(2, 2)
	sources, err := m.Sources(ctx, spec)
	w.check(err)
	records, _, err := m.Cluster.Read(ctx, &kafka.Fetch{Topic: sources[0], Partition: 1})
	if err != nil || len(records) != 1 {
		t.Errorf("got %d records and %v, want one", len(records), err)
	}
}
