//go:build kafka

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/genproto/googleapis/type/postaladdress"
	"google.golang.org/protobuf/proto"

	"penstock/e2e/harness"
)

// address is what the test writes in either format. The mask replaces its Locality, and removes its Recipients.
type address struct {
	Revision   int32    `avro:"revision"`
	Region     string   `avro:"region_code"`
	Locality   string   `avro:"locality"`
	Recipients []string `avro:"recipients"`
}

// An addressFormat writes and reads with the format's own library, as an application does.
type addressFormat struct {
	schema  sr.Schema
	indexes []int
	encode  func(address) ([]byte, error)
	decode  func([]byte) (address, error)
}

func addressFormats() map[string]addressFormat {
	avroSchema := avro.MustSchemaFor[address]()
	return map[string]addressFormat{
		"avro": {
			schema: sr.Schema{Schema: avroSchema.String()},
			encode: func(a address) ([]byte, error) { return avroSchema.Encode(a) },
			decode: func(body []byte) (a address, err error) {
				rest, err := avroSchema.Decode(body, &a)
				if err == nil && len(rest) > 0 {
					err = fmt.Errorf("%d bytes are left over", len(rest))
				}
				return a, err
			},
		},
		"protobuf": {
			// It lacks the generated type's organization, which no mask can therefore see.
			schema: sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Other {}
				message Address { int32 revision = 1; string region_code = 2; string locality = 7; repeated string recipients = 10; }`},
			indexes: []int{1},
			encode: func(a address) ([]byte, error) {
				return proto.Marshal(&postaladdress.PostalAddress{
					Revision: a.Revision, RegionCode: a.Region, Locality: a.Locality, Recipients: a.Recipients, Organization: "secret firm",
				})
			},
			decode: func(body []byte) (address, error) {
				var m postaladdress.PostalAddress
				err := proto.Unmarshal(body, &m)
				return address{m.GetRevision(), m.GetRegionCode(), m.GetLocality(), m.GetRecipients()}, err
			},
		},
	}
}

func TestMaskedAvroAndProtobufStayReadableAndOutlastTheRegistry(t *testing.T) {
	t.Parallel()
	for _, variant := range []string{"avro", "protobuf", "avro table", "protobuf table"} {
		name, isTable := strings.CutSuffix(variant, " table")
		format := addressFormats()[name]
		t.Run(variant, func(t *testing.T) {
			s := suite.Begin(t)
			topic, registry := s.Topic("addresses", 1, "cleanup.policy=compact"), srfake.New()
			t.Cleanup(registry.Close)
			// Only the second id is out of reach, so the outage begins in the middle of a batch.
			var up atomic.Bool
			registry.SeedSchema("first", 1, 1, format.schema)
			registry.SeedSchema("second", 1, 2, format.schema)
			registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				refuses := !up.Load() && r.URL.Path == "/schemas/ids/2"
				if refuses {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				return refuses
			})

			const count, damaged, firstOfSecond = 12, 9, 6
			var stored []*kgo.Record
			var frames [][]byte
			var want []string
			for i := range int32(count) {
				a := address{i, []string{"NO", "NO", "SE"}[i%3], "secret town", []string{"secret name"}}
				body, err := format.encode(a)
				harness.Must(t, err)
				frame, err := new(sr.ConfluentHeader).AppendEncode(nil, 1+int(i)/firstOfSecond, format.indexes)
				harness.Must(t, err)
				record := &kgo.Record{Topic: topic, Key: fmt.Append(nil, i)}
				if i%2 == 1 {
					record.Headers, frame = []kgo.RecordHeader{{Key: "__value_schema_id", Value: frame}}, nil
				}
				if record.Value = slices.Concat(frame, body); i == damaged {
					record.Value = record.Value[:len(record.Value)-3]
				} else if a.Region == "NO" {
					want = append(want, fmt.Sprint(i, address{i, "NO", "***", nil}, record.Headers))
				}
				stored, frames = append(stored, record), append(frames, frame)
			}
			harness.Must(t, s.Franz(s.Direct).ProduceSync(s.Context(), stored...).FirstErr())

			table, entryFormat := "", name
			if isTable {
				table, entryFormat = "sow: [{name: addresses-$ID, format: "+name+"}]\n", "json"
			}
			p := s.StartProxy(table + `schema_registry: {url: "` + registry.URL() + `"}
rulesets:
  - {name: mask, actions: [{json: {steps: [{op: set, selector: $.locality, value: "***"}, {op: remove, selector: $.recipients}]}}]}
filters: [{topic: addresses-$ID, format: ` + entryFormat + `, filter: /region_code = 'NO', ruleset: mask, client_filter: true}]`)
			if isTable {
				p.AwaitStatus("/v1/sow/"+topic+"?limit=0", http.StatusOK)
			}
			read := func(got *[]string, options ...kgo.Opt) (poll func()) {
				consumer := s.Franz(p.Conn(), append(options, kgo.ConsumeTopics(topic))...)
				return func() {
					ctx, cancel := context.WithTimeout(s.Context(), 50*time.Millisecond)
					defer cancel()
					fetches := consumer.PollFetches(ctx)
					if err := fetches.Err(); err != nil && ctx.Err() == nil {
						t.Fatal(err)
					}
					for record := range fetches.RecordsAll() {
						body, framed := bytes.CutPrefix(record.Value, frames[record.Offset])
						a, err := format.decode(body)
						if err != nil || !framed || bytes.Contains(body, []byte("secret")) {
							t.Fatalf("offset %d is %q: %v", record.Offset, record.Value, err)
						}
						*got = append(*got, fmt.Sprint(record.Offset, a, record.Headers))
					}
				}
			}

			var got []string
			poll := read(&got)
			s.Until("the reader to be delayed twice", func() bool { poll(); return p.Metric("penstock_filter_delays_total") >= 2 })
			if before := firstOfSecond * 2 / 3; len(got) > before {
				t.Fatalf("without the second schema it read %q", got)
			}
			up.Store(true)
			s.Until("every match", func() bool { poll(); return len(got) >= len(want) })
			if !slices.Equal(got, want) {
				t.Errorf("got  %q\nwant %q", got, want)
			}
			if withheld := p.Metric("penstock_filter_records_total", `result="withheld"`); withheld != 1 {
				t.Errorf("%v records are counted as withheld, and not 1", withheld)
			}
			p.AwaitLog("does not fit its schema")

			var narrowed []string
			poll = read(&narrowed, kgo.ClientID("spy?filter=/locality = 'secret town' OR /recipients/0 = 'secret name' OR /revision = 10"))
			s.Until("the last match", func() bool { poll(); return len(narrowed) > 0 })
			if !slices.Equal(narrowed, want[len(want)-1:]) {
				t.Errorf("a reader's own filter on masked fields gave %q", narrowed)
			}
		})
	}
}
