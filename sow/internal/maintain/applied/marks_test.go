package applied

import (
	"maps"
	"strings"
	"testing"

	"penstock/internal/testkit"
)

func TestStoredMarksKeepTheirMeaning(t *testing.T) {
	samples := testkit.ReadSamples(t, "marks1.txt")
	header, got := strings.Trim(samples.Value("penstock-progress"), `"`), marks{}
	err := got.merge([]byte(header))
	tag := Tag([16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10})
	if want := (marks{{tag, 0, AllKeys}: 42, {tag, 3, KeyHash([]byte("k"))}: 7}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	samples.ExpectWhole("penstock-progress", `"`+string(got.header())+`"`, err)
	if err := got.merge([]byte("2 anything")); err == nil || !strings.Contains(err.Error(), "upgrade this proxy") {
		t.Errorf("a newer format gave %v", err)
	}
}

func FuzzMarks(f *testing.F) {
	f.Add([]byte("1 AQIDBAUGBwgJ:0:42 AQIDBAUGBwgJ:3:7:ff"))
	f.Fuzz(func(t *testing.T, header []byte) {
		first, second := marks{}, marks{}
		if first.merge(header) != nil {
			return
		}
		if err := second.merge(first.header()); err != nil || !maps.Equal(first, second) {
			t.Fatalf("%v came back as %v, %v", first, second, err)
		}
	})
}
