package watch

import (
	"reflect"
	"strings"
	"testing"
)

// Readers keep ids across an upgrade.
const sampleID = "1.cmVxdWVzdC0xMjM0gLyYmQ0GBtAPE7sPgLyYmQ0AAg4"

func TestAnIDOfTheFirstVersionIsRead(t *testing.T) {
	want := []tableMark{{at: 1771245312, starts: 3, ends: []int64{1000, 990, 0}}, {at: 1771245312, ends: []int64{7}}}
	if got := formatID(want[1].append(want[0].append([]byte("request-1234")))); got != sampleID {
		t.Errorf("the id is now %s", got)
	}
	request, rest, ok := parseID(sampleID)
	if marks, whole := parseMarks(rest); !ok || !whole || string(request[:]) != "request-1234" || !reflect.DeepEqual(marks, want) {
		t.Errorf("got %q, %v, %t, %t", request, marks, ok, whole)
	}
}

func FuzzID(f *testing.F) {
	for _, seed := range []string{sampleID, sampleID[:30], sampleID[:10] + "\n" + sampleID[10:], NoID, "1.", "2" + sampleID[1:]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, rest, ok := parseID(text)
		if ok && strings.ContainsAny(text, "\r\n~ ") {
			t.Fatal("an id that is sent back may not end its line")
		}
		marks, ok := parseMarks(rest)
		if !ok {
			return
		}
		var encoded []byte
		for _, mark := range marks {
			for _, end := range mark.ends {
				if end < 0 {
					t.Fatalf("got the offset %d", end)
				}
			}
			encoded = mark.append(encoded)
		}
		if again, _ := parseMarks(encoded); !reflect.DeepEqual(again, marks) {
			t.Fatalf("%v became %v", marks, again)
		}
	})
}
