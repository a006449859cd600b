package indexer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/testkit"
	"penstock/sow/internal/disk"
	"penstock/sow/internal/index"
)

// onDisk is a topic, and a data_dir that outlasts its indexers.
type onDisk struct {
	*kfake.Cluster
	t    *testing.T
	node *testkit.Node
	dir  *disk.Dir
	// lowest is the lowest offset that has been fetched since the last start.
	lowest atomic.Int64
}

func newOnDisk(t *testing.T) *onDisk {
	t.Helper()
	t.Parallel()
	d := &onDisk{Cluster: testkit.Kafka(t, kfake.NumBrokers(1)), t: t}
	if err := d.CreateTopic("t", 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "3600000", "max.message.bytes": "33554432"}); err != nil {
		t.Fatal(err)
	}
	d.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		d.KeepControl()
		for _, topic := range request.(*kmsg.FetchRequest).Topics {
			d.lowest.Store(min(d.lowest.Load(), topic.Partitions[0].FetchOffset))
		}
		return nil, nil, false
	})
	d.node = testkit.NewNode(t, d.Cluster)
	d.dir = disk.NewDir(t.TempDir(), d.node.Logger)
	return d
}

func (d *onDisk) write(key string, value []byte) {
	d.t.Helper()
	producer := testkit.Client(d.t, d.ListenAddrs(), kgo.ProducerBatchMaxBytes(32<<20))
	if err := producer.ProduceSync(testkit.Context(d.t), &kgo.Record{Topic: "t", Key: []byte(key), Value: value}).FirstErr(); err != nil {
		d.t.Fatal(err)
	}
}

func (d *onDisk) start() (_ *Indexer, stop func()) {
	d.lowest.Store(1 << 60)
	ix := New(Config{Name: "t", Settings: Settings{Limit: 1 << 20, OnDisk: true}, Disk: d.dir, Cluster: d.node.Cluster, Logger: d.node.Logger})
	ctx, cancel := context.WithCancel(d.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		ix.Run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	d.t.Cleanup(stop)
	return ix, stop
}

func (d *onDisk) expect(ix *Indexer, fetchedFrom int64, want ...string) {
	d.t.Helper()
	testkit.Eventually(d.t, "the table to load", func() bool { return ix.Sync(testkit.Context(d.t)) == nil })
	snapshot, err := ix.Snapshot()
	if err != nil {
		d.t.Fatal(err)
	}
	var got []string
	for row := range snapshot.Rows() {
		got = append(got, fmt.Sprintf("%s=%.3s", row.Key(), row.ValueBytes()))
	}
	if !slices.Equal(got, want) || d.lowest.Load() != fetchedFrom {
		d.t.Fatalf("got %v from offset %d, want %v from %d", got, d.lowest.Load(), want, fetchedFrom)
	}
}

func TestARestartReadsOnlyWhatIsNewUnlessTheFilesAreStale(t *testing.T) {
	d := newOnDisk(t)
	d.write("a", []byte("1"))
	d.write("b", []byte("1"))
	ix, stop := d.start()
	d.expect(ix, 0, "a=1", "b=1")
	stop()

	d.write("a", nil)
	ix, stop = d.start()
	d.expect(ix, 2, "b=1")
	ix.Index().MarkCurrent(time.Now().Add(-2 * time.Hour))
	stop()

	// Compaction may have removed a tombstone meanwhile.
	d.write("b", []byte("1"))
	ix, stop = d.start()
	d.expect(ix, 0, "b=1")
	// The files get ahead of the topic, as after an unclean election.
	lost := []*kgo.Record{{Key: []byte("lost"), Value: []byte("1"), Offset: 7}}
	if err := ix.Index().Apply(t.Context(), 0, lost, nil, 0, 8); err != nil {
		t.Fatal(err)
	}
	stop()

	ix, _ = d.start()
	d.expect(ix, 0, "b=1")
}

// smallDisk has no room while it is full.
type smallDisk struct {
	vfs.FS
	full *atomic.Bool
}

func (s smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if s.full.Load() {
		return vfs.DiskUsage{}, nil
	}
	return vfs.DiskUsage{AvailBytes: 1 << 40}, nil
}

func TestAFullDiskStopsTheTableUntilThereIsRoom(t *testing.T) {
	d := newOnDisk(t)
	var full atomic.Bool
	d.dir.FS = smallDisk{errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWrite {
			return syscall.ENOSPC
		}
		return nil
	})), &full}
	ix, _ := d.start()
	d.write("a", []byte("1"))
	d.expect(ix, 0, "a=1")
	_, feed, err := ix.Follow(1 << 30)
	if err != nil {
		t.Fatal(err)
	}
	defer feed.Close()
	full.Store(true)
	d.write("b", []byte(strings.Repeat("x", 5<<20)))
	testkit.Eventually(t, "the table to stop", func() bool {
		state, reason := ix.State()
		return state == Stopped && errors.Is(reason, disk.ErrFull) && errors.Is(feed.Err(), ErrStopped)
	})
	if snapshot, err := ix.Snapshot(); err == nil || snapshot != (index.Snapshot{}) {
		t.Error("a table that has stopped gave rows")
	}
	full.Store(false)
	testkit.Eventually(t, "the table to go on", func() bool { state, _ := ix.State(); return state == Ready })
	d.expect(ix, 0, "a=1", "b=xxx")
}
