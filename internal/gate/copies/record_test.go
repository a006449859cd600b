package copies

import (
	"fmt"
	"slices"
	"testing"

	"penstock/internal/kafka"
	"penstock/internal/setting"
)

func TestACopyKeepsEverySourceWhoseRecordsItMayHold(t *testing.T) {
	topic := kafka.Topic{ID: [16]byte{1}}
	of := func(sources ...setting.Pattern) record { return record{topic.HexID(), sources} }
	before := records{
		"table": of("pay"), "view": of("table"), "digest": of("view"),
		"rebuilt": of("pay"), "its-view": of("rebuilt"), "moved": of("pay"),
	}
	topics := map[string]kafka.Topic{"digest": topic, "rebuilt": topic, "its-view": topic, "moved": topic}
	wanted := map[string][]setting.Pattern{"moved": {"news"}, "rebuilt": {"news"}, "unmade": {"pay"}}
	want := records{"digest": of("pay", "table", "view"), "rebuilt": of("news"), "its-view": of("rebuilt"), "moved": of("news", "pay")}
	for range 20 { // in any order of the map
		got := before.revised(wanted, topics, func(name string) bool { return name == "table" || name == "view" || name == "rebuilt" })
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("the records are\n%v, want\n%v", got, want)
		}
	}
}

func TestACopyOfTooManyTopicsIsACopyOfAll(t *testing.T) {
	var r record
	for i := range 10 * maxSources {
		r = r.with("id", setting.Pattern(fmt.Sprint("source", i)))
	}
	if len(r.Sources) > maxSources || !slices.Contains(r.Sources, "*") {
		t.Errorf("the sources are %v", r.Sources)
	}
}
