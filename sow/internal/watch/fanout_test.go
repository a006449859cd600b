package watch

import (
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.uber.org/zap"

	"penstock/internal/format"
	"penstock/internal/testkit"
	"penstock/sow/internal/index"
	"penstock/sow/internal/query"
)

// reloadable is a table whose index the test replaces.
type reloadable struct {
	Rows
	index *index.Index
	end   int64
}

func (r *reloadable) load() {
	r.index, r.end = index.New(nil, 1<<20), 0
	r.index.Grow(1)
}

func (r *reloadable) TopicID() (id [16]byte) { return id }

func (r *reloadable) Snapshot() (index.Snapshot, error) { return r.index.Snapshot(), nil }

func (r *reloadable) Follow(maxBytes int64) (index.Snapshot, *index.Feed, error) {
	snapshot, feed := r.index.Follow(maxBytes)
	return snapshot, feed, nil
}

func (r *reloadable) write(t *testing.T, value string) {
	t.Helper()
	r.end++
	if err := r.index.Apply(t.Context(), 0, []*kgo.Record{{Key: []byte("k"), Value: []byte(value), Offset: r.end - 1}}, nil, 0, r.end); err != nil {
		t.Fatal(err)
	}
}

func TestAWatcherThatJoinsAfterAReloadGetsNothingOfTheOldIndex(t *testing.T) {
	// A registry that does not answer keeps the fanout at the old index's first change.
	server, answering := srfake.New(), make(chan struct{})
	answer := sync.OnceFunc(func() { close(answering) })
	defer server.Close()
	defer answer()
	server.Intercept(func(http.ResponseWriter, *http.Request) bool {
		<-answering
		return false
	})
	config, registry := &format.RegistryConfig{URL: server.URL()}, new(format.Registry)
	if err := config.Load(nil); err != nil {
		t.Fatal(err)
	}
	registry.Configure(config)
	service, rows := New(query.NewLimits(nil), zap.NewNop(), nil), new(reloadable)
	open := func() *Watcher {
		table := Table{Table: query.Table{Name: "prices", Decoder: format.Decoder{Format: format.Avro, Registry: registry}}, Rows: rows}
		w, err := service.Open(testkit.Context(t), []Table{table}, Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(w.Close)
		return w
	}
	rows.load()
	early, reloaded := open(), errors.New("reloaded")
	rows.write(t, "\x00\x00\x00\x00\x01old")
	rows.write(t, "old")
	rows.index.Close(reloaded, false)
	rows.load()
	late := open()
	answer()
	<-early.ctx.Done()
	rows.write(t, "new")
	var seen []string
	err := late.Next(nil, func(change Change) error {
		seen = append(seen, string(change.Value))
		return nil
	})
	if err != nil || len(seen) != 1 || seen[0] != "new" {
		t.Errorf("got %q, %v", seen, err)
	}
}
