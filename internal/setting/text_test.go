package setting

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileIsReadAsText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hunter2")
	if _, err := ReadFile(path); err == nil || err.Error() != "the file cannot be read: no such file or directory" {
		t.Errorf("a missing file gave %v", err)
	}
	for saved, want := range map[string]string{
		"":                            "",
		"a":                           "a",
		"å\r\n":                       "å\r\n",
		"\uFEFFå\n":                   "å\n",
		"\xff\xfe\xe5\x00\n\x00":      "å\n",
		"\xfe\xff\x00\xe5\x00\n":      "å\n",
		"\xe5\x00\n\x00":              "\xe5\x00\n\x00",
		strings.Repeat("a", 4<<20):    strings.Repeat("a", 4<<20),
		strings.Repeat("a", 16<<20+1): "the file is over 16 MiB; is it the right one?",
	} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := ReadFile(path)
		if err != nil {
			text = []byte(err.Error())
		}
		if string(text) != want {
			t.Errorf("%.50q gave %.50q, want %.50q", saved, text, want)
		}
	}
}
