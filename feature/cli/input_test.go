package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestInputLinesAreReadAsPeopleSaveThem(t *testing.T) {
	for input, want := range map[string]string{
		"a\nb\n":                           "1=a 2=b ",
		"\uFEFFa\r\nb":                     "1=a 2=b ",
		"\uFEFFa\r\n\uFEFFb":               "1=a line 2: it starts with a byte-order mark, as when files are joined",
		"a\n \t\n\r\r\nb\n  ":              "1=a 4=b ",
		" a \nb\rc\n":                      "1= a  2=b\rc ",
		"\n[\r\n  {}\n]\n":                 "line 2: it opens JSON that runs over several lines",
		"```json\n{}\n```\n":               "1=```json 2={} 3=``` ",
		"[1]\n{\n":                         "1=[1] 2={ ",
		"a\r":                              "1=a ",
		"a\rb\r":                           "line 1: the input has carriage returns and no line feed",
		"\xff\xfea\x00\r\x00\n\x00":        "1=a ",
		"\xfe\xff\x01\n\x00\n\x00\xe5":     "1=Ċ 2=å ",
		"\xff\xfea\x00\r\x00b\x00":         "line 1: the input has carriage returns and no line feed",
		"{}\n{\"a\":\"\xe5\"}\n":           "1={} line 2: it looks like JSON, but is not UTF-8",
		"[\"\xe5\"]\n":                     "line 1: it looks like JSON, but is not UTF-8",
		"[INFO] \xe5\n":                    "1=[INFO] \xe5 ",
		"{\x00}\x00\n\x00":                 "line 1: it looks like JSON, but is not UTF-8",
		"\xe5\x00\n\x00\x00\x00\x00\x01{}": "1=\xe5\x00 2=\x00\x00\x00\x00\x01{} ",
	} {
		got := ""
		for batch := range ReadBatches(t.Context(), strings.NewReader(input), func(line string) (PostedRecord, error) { return PostedRecord{Value: &line}, nil }) {
			for _, line := range batch.Lines {
				got += fmt.Sprintf("%d=%s ", line.Number, *line.Record.Value)
			}
			if batch.Err != nil {
				problem, _, _ := strings.Cut(batch.Err.Error(), ";")
				got += problem
			}
		}
		if got != want {
			t.Errorf("%q gave %q, want %q", input, got, want)
		}
	}
}

func TestLinesThatHaveArrivedFillABatch(t *testing.T) {
	input := strings.NewReader(strings.Repeat(strings.Repeat("a", 200)+"\n", maxBatchLines+1))
	var sizes []int
	for batch := range ReadBatches(t.Context(), input, func(string) (PostedRecord, error) { return PostedRecord{}, nil }) {
		sizes = append(sizes, len(batch.Lines))
	}
	if len(sizes) < 2 || sizes[0] != maxBatchLines || sizes[1] != 1 {
		t.Errorf("the batches have %v lines", sizes)
	}
}
