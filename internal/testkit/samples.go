package testkit

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/control"
)

// Samples is what a released version stored, by key. Each line of its file is a key, a space and a JSON value.
// Such a file is never edited: a new format gets a new one.
type Samples struct {
	t      testing.TB
	values map[string]string
}

// ReadSamples reads a file in testdata. The test fails if it leaves a sample unchecked.
func ReadSamples(t testing.TB, file string) *Samples {
	t.Helper()
	content, err := os.ReadFile("testdata/" + file)
	if err != nil {
		t.Fatal(err)
	}
	s := &Samples{t, map[string]string{}}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		s.values[key] = value
	}
	t.Cleanup(func() {
		for key := range s.values {
			t.Errorf("nothing checked the sample %s", key)
		}
	})
	return s
}

// Value gives a sample that has yet to be checked.
func (s *Samples) Value(key string) string {
	s.t.Helper()
	value, found := s.values[key]
	if !found {
		s.t.Fatalf("no sample is under the key %s", key)
	}
	return value
}

// State is that of a control log that holds the samples.
func (s *Samples) State() *control.State {
	s.t.Helper()
	node := NewNode(s.t, Kafka(s.t, kfake.NumBrokers(1)))
	node.Join()
	var command control.Command
	for key, value := range s.values {
		command.Put = append(command.Put, control.Put{Key: key, Value: value})
	}
	if err := node.Control.Edit(Context(s.t), func(control.ProxyID, *control.State) (control.Command, error) { return command, nil }); err != nil {
		s.t.Fatal(err)
	}
	return node.Control.State()
}

// ExpectWhole takes a sample as it was written again after being read. That may have gained fields, but lost none.
func (s *Samples) ExpectWhole(key, again string, readErr error) {
	s.t.Helper()
	var before, after any
	if err := json.Unmarshal([]byte(s.Value(key)), &before); err != nil {
		s.t.Fatalf("the sample %s: %v", key, err)
	}
	delete(s.values, key)
	if readErr != nil {
		s.t.Errorf("%s cannot be read: %v", key, readErr)
	} else if err := json.Unmarshal([]byte(again), &after); err != nil {
		s.t.Errorf("%s came back as %q", key, again)
	} else if place := firstLoss(before, after, "$"); place != "" {
		s.t.Errorf("%s lost %s, and came back as %s", key, place, again)
	}
}

// ExpectStored is ExpectWhole for a value of a collection.
func ExpectStored[T any](s *Samples, state *control.State, collection control.Collection[T], name string) {
	s.t.Helper()
	value, err := collection.Get(state, name)
	// A command writes nothing where the value is unchanged, so this one is for another name.
	again := ""
	for _, put := range collection.Set(state, name+"again", value).Put {
		again = put.Value
	}
	s.ExpectWhole(collection.Prefix+name, again, err)
}

func firstLoss(before, after any, place string) string {
	switch before := before.(type) {
	case map[string]any:
		fields, _ := after.(map[string]any)
		for name, value := range before {
			if lost := firstLoss(value, fields[name], place+"."+name); lost != "" {
				return lost
			}
		}
	case []any:
		items, _ := after.([]any)
		if len(items) != len(before) {
			return place
		}
		for i, item := range before {
			if lost := firstLoss(item, items[i], fmt.Sprintf("%s[%d]", place, i)); lost != "" {
				return lost
			}
		}
	default:
		if !reflect.DeepEqual(before, after) {
			return place
		}
	}
	return ""
}

// sampleRecord is how a sample spells a Kafka record.
type sampleRecord struct {
	Partition int32       `json:"partition"`
	Key       string      `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers"`
}

// Record gives a sample of a Kafka record.
func (s *Samples) Record(key string) *kgo.Record {
	s.t.Helper()
	var sample sampleRecord
	if err := json.Unmarshal([]byte(s.Value(key)), &sample); err != nil {
		s.t.Fatalf("the sample %s: %v", key, err)
	}
	record := &kgo.Record{Partition: sample.Partition, Key: []byte(sample.Key)}
	if sample.Value != nil {
		record.Value = []byte(*sample.Value)
	}
	for _, header := range sample.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
	}
	return record
}

// ExpectRecord is ExpectWhole for a Kafka record.
func (s *Samples) ExpectRecord(key string, again *kgo.Record) {
	s.t.Helper()
	sample := sampleRecord{Partition: again.Partition, Key: string(again.Key)}
	if again.Value != nil {
		sample.Value = new(string(again.Value))
	}
	for _, header := range again.Headers {
		sample.Headers = append(sample.Headers, [2]string{header.Key, string(header.Value)})
	}
	text, err := json.Marshal(sample)
	s.ExpectWhole(key, string(text), err)
}
