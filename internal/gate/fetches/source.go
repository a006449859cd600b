package fetches

import (
	"context"

	"penstock/internal/gate/filters"
	"penstock/proxy"
)

// A Source keeps a copy of some topics, and serves parts of them in the broker's
// stead. Every loop calls it, so it must not block.
type Source interface {
	// Open is called once for a connection.
	Open(conn *proxy.Conn) Snapshots
	// Tail gives the offsets after a partition's last committed record that are
	// known to hold no other. It is empty for a partition that the source lacks.
	Tail(topic string, partition int32) Gap
}

// Snapshots follows one connection's fetches for a Source, on that connection's loop.
type Snapshots interface {
	// Locate notes the offset at which the client fetches, and gives the snapshot
	// to answer from, or nil. With a filter, the offset is already past the last reply's gap.
	Locate(topic string, partition int32, offset int64, filter *filters.Filter) Snapshot
	// Changes is asked for each reply that has records of a table with a filter.
	Changes(topic string, partition int32, filter *filters.Filter) Changes
	// Preparing reports that the partitions located so far need snapshots that are
	// not ready. The request is parked, and Preparing sees to it that it is resumed.
	// It is called before a request's partitions are located, and after.
	Preparing() bool
	// Serving reports whether any snapshot is still being read.
	Serving() bool
	// Replied says that the chunks read so far are no longer needed.
	Replied()
	Close()
}

// A Snapshot stands for a partition's offsets below End.
type Snapshot interface {
	End() int64
	// Stale reports that the snapshot may no longer be served.
	Stale() bool
	// Read gives record batches from an offset on. It goes past limit rather than
	// give no record. The caller does not change them.
	Read(from int64, limit int) Chunk
	// ReadFiltered is Read for a snapshot that was located with a filter. It is called off the
	// loop, as Changes.Pick is, and may stop early with only a gap.
	ReadFiltered(ctx context.Context, from int64, limit int) (Chunk, error)
	// Sent says that the client has been given a chunk.
	Sent(Chunk)
	// Abandon ends the snapshot early. With startOver, the client's next fetch
	// counts as its first.
	Abandon(startOver bool)
}

// Changes knows which of a partition's rows a filtered reader may hold, and so which tombstones it is due.
type Changes interface {
	// Pick gives those to send, of the changes that stand for the offsets from one up to another. It only reads them.
	// It is called off the loop, once at a time for a connection, and may overlap Snapshots.Close. An error delays the reader.
	Pick(ctx context.Context, changes []filters.Change, from, to, highWatermark int64) ([]filters.Change, error)
}

// Chunk is a part of a partition.
type Chunk struct {
	Batches []byte
	// Gap runs from after the last record to where the client goes on. If there
	// are batches, the last one's offsets cover it.
	Gap Gap
}

type noSource struct{}

func (noSource) Open(*proxy.Conn) Snapshots                            { return noSource{} }
func (noSource) Tail(string, int32) Gap                                { return Gap{} }
func (noSource) Locate(string, int32, int64, *filters.Filter) Snapshot { return nil }
func (noSource) Changes(string, int32, *filters.Filter) Changes        { return nil }
func (noSource) Preparing() bool                                       { return false }
func (noSource) Serving() bool                                         { return false }
func (noSource) Replied()                                              {}
func (noSource) Close()                                                {}
