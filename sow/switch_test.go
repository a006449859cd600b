package sow

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"penstock/internal/testkit"
	"penstock/sow/internal/define"
	"penstock/sow/internal/tableset"
)

func TestNoQuerySeesAPartOfAChangeOfDefinition(t *testing.T) {
	const rows = 3000
	w := newWorld(t, 2)
	w.topic("orders", 3, "delete")
	var written []string
	for id := range rows {
		written = append(written, fmt.Sprintf(`={"id":%d,"u":"u%[1]d"}`, id))
	}
	w.write("orders", 0, written...)
	keyedBy := func(key string) define.Definition {
		return define.Definition{Name: "orders.sow", Source: "orders", Key: []string{key}}
	}
	n := w.proxy(keyedBy("/id"))
	n.rows("orders.sow")
	var over atomic.Bool
	var counting sync.WaitGroup
	defer counting.Wait()
	defer over.Store(true)
	for _, consistency := range []tableset.Consistency{tableset.Current, tableset.Local} {
		counting.Go(func() {
			q := of("orders.sow")
			for q.Consistency = consistency; !over.Load(); {
				if count, err := n.reader.Count(t.Context(), q); err == nil && count != rows {
					t.Errorf("a %s read counted %d rows", consistency, count)
					return
				}
			}
		})
	}
	for _, change := range [][2]string{{"/u", "u7"}, {"/id", "7"}} {
		n.reload(keyedBy(change[0]))
		q := locally("orders.sow")
		q.Key = &change[1]
		testkit.Eventually(t, "the key "+change[0], func() bool { return len(n.query(q)) == 1 })
	}
}
