package format

import (
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"penstock/internal/expr"
)

const (
	avroID, protobufID, brokenID = 2, 4, 5

	avroSite  = `{"type":"record","name":"Site","fields":[{"name":"city","type":"string"}]}`
	avroOrder = `{"type":"record","name":"Order","fields":[
		{"name":"id","type":"long"},{"name":"note","type":["null","string"]},{"name":"site","type":SITE},
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"weights","type":{"type":"array","items":"float"}},{"name":"raw","type":"bytes"}]}`
	protobufOrder = `syntax = "proto3"; import "site.proto"; import "google/protobuf/timestamp.proto";
		message Other { message Inner { string word = 1; } }
		message Order {
			enum State { OPEN = 0; PAID = 1; }
			int64 order_id = 1; State state = 2; Site site = 3; optional int32 rank = 4;
			repeated uint32 sizes = 5; map<int32, string> names = 6; google.protobuf.Timestamp at = 7; int32 qty = 8;
		}`
)

func startRegistry(tb testing.TB) (*srfake.Registry, *Registry) {
	tb.Helper()
	server := srfake.New()
	tb.Cleanup(server.Close)
	server.SeedSchema("site", 1, 1, sr.Schema{Schema: avroSite})
	server.SeedSchema("order", 1, avroID, sr.Schema{
		Schema: strings.Replace(avroOrder, "SITE", `"Site"`, 1), References: []sr.SchemaReference{{Name: "Site", Subject: "site", Version: 1}},
	})
	server.SeedSchema("site-proto", 1, 3, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Site { string city = 1; }`})
	server.SeedSchema("order-proto", 1, protobufID, sr.Schema{
		Type: sr.TypeProtobuf, Schema: protobufOrder, References: []sr.SchemaReference{{Name: "site.proto", Subject: "site-proto", Version: 1}},
	})
	server.SeedSchema("broken", 1, brokenID, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "absent.proto";`})
	config, registry := &RegistryConfig{URL: server.URL()}, new(Registry)
	if err := config.Load(nil); err != nil {
		tb.Fatal(err)
	}
	registry.Configure(config)
	return server, registry
}

func framed(id uint32, body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, id), body...)
}

func avroValue(tb testing.TB) []byte {
	tb.Helper()
	body, err := avro.MustParse(strings.Replace(avroOrder, "SITE", avroSite, 1)).Encode(map[string]any{
		"id": int64(9007199254740993), "note": "a<b", "site": map[string]any{"city": "Oslo"}, "price": big.NewRat(1250, 100),
		"at": time.UnixMicro(1700000000123456), "weights": []any{float32(0.1), float32(math.Inf(1))}, "raw": []byte{0xff},
	})
	if err != nil {
		tb.Fatal(err)
	}
	return framed(avroID, string(body))
}

const protobufValue = "\x02\x02" + "\x08\x81\x80\x80\x80\x80\x80\x80\x10" + "\x10\x01" + "\x1a\x06\x0a\x04Oslo" +
	"\x2a\x02\x01\x02" + "\x32\x05\x08\x07\x12\x01x" + "\x3a\x02\x08\x3c"

func TestValuesAreShownAsJSON(t *testing.T) {
	_, registry := startRegistry(t)
	for _, c := range []struct {
		format Format
		value  []byte
		want   string
	}{
		{JSON, []byte(`{"a": 1}`), `{"a": 1}`},
		{JSON, framed(99, `{"a":1}`), `{"a":1}`},
		{Avro, avroValue(t), `{"at":1700000000123.456,"id":9007199254740993,"note":"a<b","price":12.5,"raw":"/w==","site":{"city":"Oslo"},"weights":[0.1,"Infinity"]}`},
		{Protobuf, framed(protobufID, protobufValue), `{"at":"1970-01-01T00:01:00Z","names":{"7":"x"},"order_id":9007199254740993,"qty":0,"site":{"city":"Oslo"},"sizes":[1,2],"state":"PAID"}`},
		{Protobuf, framed(protobufID, "\x00"), `{}`},
		{Protobuf, framed(protobufID, "\x04\x00\x00\x0a\x01w"), `{"word":"w"}`},
	} {
		if got, err := (Decoder{c.format, registry}).Decode(t.Context(), new([]byte), Part{Bytes: c.value}); err != nil || string(got) != c.want {
			t.Errorf("%s:\n got %s, %v\nwant %s", c.format, got, err, c.want)
		}
	}
}

func TestABadValueIsNotTakenForAnOutage(t *testing.T) {
	_, registry := startRegistry(t)
	for _, c := range []struct {
		format Format
		value  []byte
		want   string
	}{
		{Avro, []byte(`{"id":1}`), "not avro in the Schema Registry's framing"},
		{Avro, framed(77, ""), "has no schema 77"},
		{Avro, framed(1<<31, ""), "out of range"},
		{Avro, framed(protobufID, ""), "is for protobuf"},
		{Avro, avroValue(t)[:12], "does not fit its schema"},
		{Avro, append(avroValue(t), 0), "1 bytes are left over"},
		{Protobuf, framed(protobufID, "\x02\x12"), "no message at [9]"},
		{Protobuf, framed(protobufID, "\x02\x02\x1a\x09"), "does not fit its schema"},
		{Protobuf, framed(brokenID, "\x00"), "schema 5 cannot be used"},
	} {
		_, err := (Decoder{c.format, registry}).Decode(t.Context(), new([]byte), Part{Bytes: c.value})
		if err == nil || errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnOutageIsNotTakenForABadValueAndSparesKnownSchemas(t *testing.T) {
	server, registry := startRegistry(t)
	var status atomic.Int32
	server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if status.Load() != 0 {
			http.Error(w, "{}", int(status.Load()))
		}
		return status.Load() != 0
	})
	decode := func() error {
		_, err := (Decoder{Avro, registry}).Decode(t.Context(), new([]byte), Part{Bytes: avroValue(t)})
		return err
	}
	for _, code := range []int32{http.StatusOK, http.StatusUnauthorized, http.StatusNotFound, http.StatusBadGateway} {
		if status.Store(code); !errors.Is(decode(), ErrUnavailable) {
			t.Errorf("status %d gave %v", code, decode())
		}
	}
	for _, code := range []int32{0, http.StatusBadGateway} {
		if status.Store(code); decode() != nil {
			t.Errorf("status %d gave %v", code, decode())
		}
	}
}

func TestAMistakeInTheConfigNamesItsKeyAndNoSecret(t *testing.T) {
	for want, config := range map[string]RegistryConfig{
		"url: give an address":        {URL: "registry:8081"},
		"url: give the address alone": {URL: "http://me:hunter2@registry"},
		"ca: this needs":              {URL: "http://registry", CA: "ca.crt"},
		"username: give both":         {URL: "http://registry", Password: "hunter2"},
		"token: username is set too":  {URL: "http://registry", Username: "me", Password: "hunter2", Token: "hunter2"},
	} {
		if err := config.Load(nil); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	_, registry := startRegistry(f)
	f.Add(avroValue(f)[idFrameBytes:])
	f.Add([]byte(protobufValue))
	f.Fuzz(func(t *testing.T, body []byte) {
		for format, id := range map[Format]uint32{Avro: avroID, Protobuf: protobufID} {
			got, err := (Decoder{format, registry}).Decode(t.Context(), new([]byte), Part{Bytes: framed(id, string(body))})
			if errors.Is(err, ErrUnavailable) || err == nil && !expr.IsJSON(got) {
				t.Fatalf("%s gave %q, %v", format, got, err)
			}
		}
	})
}
