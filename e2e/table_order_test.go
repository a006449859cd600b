package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// timedWriter chooses each record's partition and timestamp, which the common producer cannot.
type timedWriter struct {
	tableUser
	franz *kgo.Client
	topic string
	epoch time.Time
}

func (u tableUser) timedWriter(topic string) timedWriter {
	return timedWriter{u, u.Franz(u.Direct), topic, time.Now().Add(-time.Minute)}
}

// write takes a time in milliseconds, and perhaps a value of penstock-op. An empty key or value is null.
func (w timedWriter) write(partition int32, at int, key, value string, op ...string) {
	w.t.Helper()
	record := &kgo.Record{Topic: w.topic, Partition: partition, Timestamp: w.epoch.Add(time.Duration(at) * time.Millisecond)}
	if key != "" {
		record.Key = []byte(key)
	}
	if value != "" {
		record.Value = []byte(value)
	}
	for _, name := range op {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: "penstock-op", Value: []byte(name)})
	}
	harness.Must(w.t, w.franz.ProduceSync(w.Context(), record).FirstErr())
}

func (u tableUser) awaitCount(table, field string, want int) {
	u.t.Helper()
	u.Eventually(fmt.Sprintf("%s of %s to be %d", field, table, want), func() error {
		var answer struct{ Tables []map[string]any }
		if err := u.p.GetJSON("/v1/sow", &answer); err != nil {
			return err
		}
		for _, status := range answer.Tables {
			if status["name"] == u.fill(table) && status[field] == float64(want) {
				return nil
			}
		}
		return fmt.Errorf("the tables are %v", answer.Tables)
	})
}

func (u tableUser) count(table, filter string) int {
	u.t.Helper()
	var answer struct{ Count int }
	harness.Must(u.t, json.Unmarshal([]byte(u.p.AwaitStatus("/v1/sow/"+u.fill(table)+"/count?filter="+url.QueryEscape(filter), http.StatusOK)), &answer))
	return answer.Count
}

func (u tableUser) rebuild(table string) {
	u.t.Helper()
	u.call(http.StatusAccepted, "", "POST /v1/sow/"+table+"/rebuild", "")
	u.awaitChange(table, "")
}

func TestKeylessRecordsEndAtTheirLaterValueLiveAndInARebuild(t *testing.T) {
	const ids = 300
	s := suite.Begin(t)
	orders := s.Topic("orders", 6)
	u := tableUser{s, t, s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]")}
	u.expectRows("latest-$ID")
	// Round robin is how KafkaJS and kafka-go spread records that have no key.
	producer, began := s.Franz(u.p.Conn(), kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), time.Now().Add(-time.Second)
	var records []*kgo.Record
	for i := range 2 * ids {
		value := fmt.Appendf(nil, `{"id":%d,"status":%q}`, i/2, []string{"new", "filled"}[i%2])
		records = append(records, &kgo.Record{Topic: orders, Value: value, Timestamp: began.Add(time.Duration(i) * time.Millisecond)})
	}
	harness.Must(t, producer.ProduceSync(s.Context(), records...).FirstErr())
	for _, when := range []string{"live", "after a rebuild"} {
		if filled := u.count("latest-$ID", "/status = 'filled'"); filled != ids {
			t.Fatalf("%s, %d of %d rows are filled", when, filled, ids)
		}
		u.awaitCount("latest-$ID", "ties", 0)
		u.rebuild("latest-$ID")
	}
}

func TestTheLaterTimestampWinsThroughATakeoverAndATieKeepsItsLoser(t *testing.T) {
	const config = "cluster: {heartbeat_timeout: 5s}\nsow: [{name: latest-$ID, source: orders-$ID, key: [/id]}]"
	s := suite.Begin(t)
	orders := s.Topic("orders", 3)
	u := tableUser{s, t, s.StartProxy(config)}
	w := u.timedWriter(orders)
	w.write(0, 20, "", `{"id":"late","v":"filled"}`)
	w.write(0, 20, "", `{"id":"clock","v":"first"}`)
	w.write(0, 20, "", `{"id":"tie1","v":"loses"}`)
	w.write(2, 20, "", `{"id":"tie2","v":"wins"}`)
	w.write(2, 20, "gone", "")
	u.count("latest-$ID", "TRUE")
	owner := u.p
	u.p = s.StartProxy(config)
	owner.Kill()
	w.write(1, 10, "", `{"id":"late","v":"new"}`)
	w.write(1, 10, "", `{"id":"gone"}`)
	w.write(0, 5, "", `{"id":"clock","v":"second"}`) // within a partition, the offset decides
	w.write(1, 20, "", `{"id":"tie1","v":"wins"}`)
	w.write(1, 20, "", `{"id":"tie2","v":"loses"}`)
	w.write(2, 40, "", `{"id":"delta","b":2}`, "merge")
	u.count("latest-$ID", "TRUE")
	w.write(1, 30, "", `{"id":"delta","a":1,"b":1}`)
	want := []string{
		`{"id":"clock","v":"second"}`, `{"id":"delta","a":1,"b":2}`, `{"id":"late","v":"filled"}`, `{"id":"tie1","v":"wins"}`, `{"id":"tie2","v":"wins"}`,
	}
	u.expectRows("latest-$ID", want...)
	u.awaitCount("latest-$ID", "ties", 2)
	losers := client.Values(s.ReadAll(s.Name("latest")+".errors", client.ReadCommitted))
	if slices.Sort(losers); !slices.Equal(losers, []string{`{"id":"tie1","v":"loses"}`, `{"id":"tie2","v":"loses"}`}) {
		t.Errorf("the errors topic has %q", losers)
	}
	u.rebuild("latest-$ID")
	u.expectRows("latest-$ID", want...)
	u.awaitCount("latest-$ID", "ties", 2)
}

func TestADeleteOutranksLowerVersionsThroughARestartForItsStatedTime(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	s.Topic("latest", 1, "cleanup.policy=compact", "delete.retention.ms=7200000")
	u := tableUser{s, t, s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id], version: /seq}]")}
	w := u.timedWriter(orders)
	w.write(0, 0, "", `{"id":1,"seq":5}`)
	w.write(0, 1, "", `{"id":1,"seq":7}`, "delete")
	w.write(0, 2, "", `{"id":2,"seq":7}`)
	w.write(0, 3, "2", "")
	w.write(0, 4, "", `{"id":3,"seq":7}`, "delete")
	late := func() {
		t.Helper()
		for id := 1; id <= 3; id++ {
			w.write(0, 10, "", fmt.Sprintf(`{"id":%d,"seq":3}`, id))
		}
		u.expectRows("latest-$ID")
	}
	late()
	u.p.Stop()
	u.p.Start()
	late()
	u.awaitCount("latest-$ID", "outdated_records", 6)

	w.write(0, 20, "", `{"id":1,"seq":8}`)
	// A delete of three hours ago is past the topic's two.
	w.write(0, -3*3_600_000, "", `{"id":4,"seq":7}`, "delete")
	w.write(0, 20, "", `{"id":4,"seq":1}`)
	u.expectRows("latest-$ID", `{"id":1,"seq":8}`, `{"id":4,"seq":1}`)
	u.rebuild("latest-$ID")
	u.expectRows("latest-$ID", `{"id":1,"seq":8}`, `{"id":4,"seq":1}`)
}

func TestAKeyInTwoPartitionsOfATableInPlaceIsOneRow(t *testing.T) {
	s := suite.Begin(t)
	prices := s.Topic("prices", 3, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("sow: [{name: prices-$ID}, {name: cheap-$ID, source: prices-$ID, filter: /p < 5}]")}
	w := u.timedWriter(prices)
	w.write(2, 10, "fig", `{"p":1}`)
	w.write(0, 10, "pear", `{"p":2}`)
	w.write(0, 10, "plum", `{"p":3}`)
	u.expectRows("cheap-$ID", `{"p":1}`, `{"p":2}`, `{"p":3}`)
	u.p.AwaitStatus("/v1/sow/"+prices, http.StatusOK)
	expect := u.watch("/v1/sow/prices-$ID/watch?snapshot=false&filter=" + url.QueryEscape("/p < 5"))
	expect("snapshot_end", "")
	w.write(1, 20, "fig", `{"p":9}`)
	expect("remove", `"key":"fig","reason":"match"`)
	w.write(1, 20, "pear", "")
	expect("remove", `"key":"pear","reason":"deleted"`)
	w.write(1, 5, "plum", `{"p":4}`)
	for range 2 {
		u.expectRows("prices-$ID", `{"p":9}`, `{"p":3}`)
		u.expectRows("cheap-$ID", `{"p":3}`)
		u.call(http.StatusNotFound, "", "GET /v1/sow/prices-$ID/keys/pear", "")
		if cheap := u.count("prices-$ID", "/p < 5"); cheap != 1 {
			t.Errorf("a filter finds %d rows", cheap)
		}
		u.p.Stop()
		u.p.Start()
	}

	// Each partition gets a tombstone, or compaction would one day bring the older value back.
	u.p.AwaitStatus("/v1/sow/"+prices, http.StatusOK)
	u.call(http.StatusOK, `{"deleted":1}`, "DELETE /v1/sow/prices-$ID/keys/fig", "")
	u.expectRows("prices-$ID", `{"p":3}`)
	log := slices.DeleteFunc(s.ReadAll(prices, client.ReadCommitted), func(r client.Record) bool { return r.Key != "fig" || !r.Tombstone })
	if len(log) != 2 {
		t.Errorf("the key's tombstones are %+v", log)
	}
}
