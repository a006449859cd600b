package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// PrintCount prints the result of a command that has only a number to tell.
func PrintCount(remote *Remote, name string, count int) error {
	document := io.NopCloser(strings.NewReader(fmt.Sprintf("{%q:%d}\n", name, count)))
	return PrintBody(remote, document, CountView(name), DecodeItem[map[string]int])
}

// CountView shows an answer that is one named number.
func CountView(name string) View[map[string]int] {
	return View[map[string]int]{
		Columns: []string{strings.ToUpper(name)},
		Cells:   func(counts map[string]int) []string { return []string{strconv.Itoa(counts[name])} },
	}
}

// NameView shows an answer that is one named text.
func NameView(field string) View[map[string]string] {
	return View[map[string]string]{Columns: []string{strings.ToUpper(field)}, Cells: func(answer map[string]string) []string { return []string{answer[field]} }}
}

// OrDash keeps a column from being empty.
func OrDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
