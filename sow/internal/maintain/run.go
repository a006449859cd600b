package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/job"
	"penstock/internal/krecord"
	"penstock/internal/wake"
	"penstock/sow/internal/index"
	"penstock/sow/internal/keys"
)

const (
	// maxRowBytes is lower where the topic takes less than kafka.MaxCopyBytes.
	maxRowBytes    = 8 << 20
	headerOverhead = 10

	retryPause = 50 * time.Millisecond
	roomWait   = 5 * time.Second
)

// run is what both kinds of maintainer need for one session.
type run struct {
	*Maintainer
	session *job.Session
	life    context.Context
	// partitioner is Kafka's own hash, so that other programs can tell where a key is.
	partitioner kgo.TopicPartitioner
	probe       kgo.Record
	decoded     []byte
	out         output
	// maxRow and maxError leave room in a batch for the maintainer's own headers.
	maxRow, maxError int
	// building is set until a table with history has caught up for the first time.
	building, sawRecords bool
	began                time.Time

	mu      sync.Mutex
	charged int64
	ended   bool
}

// newRun gives its memory back to the budget when ctx ends.
func newRun(ctx context.Context, m *Maintainer, session *job.Session) *run {
	r := &run{Maintainer: m, session: session, life: ctx, partitioner: kgo.StickyKeyPartitioner(nil).ForTopic(m.Name), began: time.Now()}
	r.out.last, r.out.bytes = make([]*kgo.Record, len(session.Output.Leaders)), make([]int, len(session.Output.Leaders))
	room := func(topic string) int { return min(session.BatchLimit(topic)*7/8, maxRowBytes) }
	r.maxRow, r.maxError = room(m.Name), room(m.Errors)
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.Budget.Charge(-r.charged)
		r.ended = true
	})
	return r
}

// uses states how much memory the maintainer holds.
func (r *run) uses(bytes int64) error {
	if bytes > r.MaxMemoryBytes {
		return job.Stopped(fmt.Errorf("its maintainer needs more than max_memory_bytes (%d); raise the table's limit", r.MaxMemoryBytes))
	}
	if r.charge(bytes) {
		return nil
	}
	// It may be another table that has filled the budget, and is about to stop.
	for range roomWait / retryPause {
		if r.Budget.Used() <= r.Budget.Limit() {
			return nil
		}
		if !wake.Pause(r.life, retryPause) {
			return r.life.Err()
		}
	}
	return job.Stopped(fmt.Errorf("its maintainer and the tables on that proxy need more than sow_limits.max_memory_bytes (%d); raise it and reload", r.Budget.Limit()))
}

func (r *run) charge(bytes int64) (fits bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	growth := bytes - r.charged
	r.charged = bytes
	return r.ended || r.Budget.Charge(growth)
}

// place addresses a row to the table.
func (r *run) place(row *kgo.Record) *kgo.Record {
	row.Topic, row.Partition = r.Name, r.partitionOf(row.Key)
	return row
}

func (r *run) partitionOf(key []byte) int32 {
	r.probe.Key = key
	partition := r.partitioner.Partition(&r.probe, len(r.session.Output.Leaders))
	r.probe.Key = nil
	return int32(partition)
}

func tombstone(key []byte, schema keys.Schema, reason string) *kgo.Record {
	return &kgo.Record{Key: key, Headers: append(schema.Headers(), kgo.RecordHeader{Key: index.ReasonHeader, Value: []byte(reason)})}
}

func (r *run) beginStep(in []*kgo.Record) {
	r.sawRecords = r.sawRecords || len(in) > 0
	r.noteBuilt()
}

func (r *run) decode(ctx context.Context, of format.Format, part format.Part) (json []byte, fault, err error) {
	fault, err = r.whileUnavailable(ctx, func() (fault error) {
		json, fault = format.Decoder{Format: of, Registry: r.Registry}.Decode(ctx, &r.decoded, part)
		return fault
	})
	return json, fault, err
}

// whileUnavailable decodes again for as long as the registry is away. fault is the record's own.
func (r *run) whileUnavailable(ctx context.Context, decode func() error) (fault, err error) {
	for {
		if fault = decode(); fault == nil || !errors.Is(fault, format.ErrUnavailable) {
			return fault, nil
		}
		if err := r.session.Stall(ctx, fault); err != nil {
			return nil, err
		}
	}
}

// rejection is the errors topic's record for one that cannot be used.
func (r *run) rejection(record *kgo.Record, cause error) *kgo.Record {
	r.Metrics.Rejected.Inc()
	out := &kgo.Record{Topic: r.Errors}
	message := cause.Error()
	if size(record) <= r.maxError {
		out.Key, out.Value, out.Headers = record.Key, record.Value, slices.Clone(record.Headers)
	} else {
		message += "; the record is too large to be copied here"
	}
	out.Headers = krecord.AppendObituary(out.Headers, record, []byte(message))
	return out
}

func size(record *kgo.Record) int { return krecord.Size(record, headerOverhead) }
