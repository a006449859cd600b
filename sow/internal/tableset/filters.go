package tableset

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/format"
	"penstock/internal/gate/filters"
	"penstock/internal/headers"
	"penstock/sow/internal/define"
	"penstock/sow/internal/keys"
	"penstock/sow/internal/rowheader"
)

// FilterTable has a filter read a table's records as its indexes do.
func FilterTable(t *define.Table, registry *format.Registry) filters.Table {
	values := t.Values(registry)
	values.Decoder.Format = cmp.Or(t.Format, t.Definition.Format, format.JSON) // an invalid table has none
	table := filters.Table{Decoder: values.Decoder, Subject: func(record *kgo.Record) string {
		if !values.FirstTopic.IsGlob() {
			return string(values.FirstTopic)
		}
		topic, _ := headers.Last(record.Headers, rowheader.Topic)
		return string(topic)
	}}
	if decoder := t.StoredKeys(registry); decoder.Format != "" {
		table.Key = func(ctx context.Context, record *kgo.Record) ([]byte, error) {
			key, err := keys.Read(ctx, decoder, record)
			return key.Text, err
		}
	}
	return table
}
