package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/zap"
)

const entries = 3000

func open(t *testing.T, d *Dir, identity string) *Store {
	t.Helper()
	s, err := d.Open("t", "rows", identity)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func fill(s *Store) error {
	for i := range entries {
		s.Set(fmt.Appendf(nil, "%05d", i), fmt.Append(nil, i*i))
	}
	return s.Commit()
}

func filled(t *testing.T) *Dir {
	t.Helper()
	d := NewDir(t.TempDir(), zap.NewNop())
	s := open(t, d, "a")
	if err := fill(s); err != nil {
		t.Fatal(err)
	}
	s.Set([]byte("uncommitted"), nil)
	s.Close()
	return d
}

// count fails the test on an entry that fill did not write.
func count(t *testing.T, s *Store) (found int) {
	t.Helper()
	for key, value := range s.Range(nil, nil) {
		if string(key) != fmt.Sprintf("%05d", found) || string(value) != fmt.Sprint(found*found) {
			t.Fatalf("entry %d is %q=%q", found, key, value)
		}
		found++
	}
	return found
}

func TestAStoreOpensWithItsCommitsOnlyUnderItsOwnIdentity(t *testing.T) {
	d := filled(t)
	for _, step := range []struct {
		identity string
		want     int
	}{{"a", entries}, {"b", 0}, {"a", 0}} {
		s := open(t, d, step.identity)
		if got := count(t, s); got != step.want {
			t.Errorf("%+v has %d entries", step, got)
		}
		s.Close()
	}
}

func TestAStoreInUseIsNeitherOpenedNorSwept(t *testing.T) {
	d := filled(t)
	s := open(t, d, "a")
	if _, err := d.Open("t", "rows", "b"); err == nil || !strings.Contains(err.Error(), "no two proxies may share") {
		t.Errorf("a second opening gave %v", err)
	}
	d.Sweep(func(string) bool { return false })
	s.Close()
	for _, keep := range []bool{true, false} {
		d.Sweep(func(table string) bool { return keep && table == "t" })
		s = open(t, d, "a")
		if got := count(t, s); (got == entries) != keep {
			t.Errorf("after a sweep that keeps it (%v), it has %d entries", keep, got)
		}
		s.Close()
	}
}

func TestAFolderThatCannotBeWrittenIsNotSaidToBeShared(t *testing.T) {
	d := NewDir(t.TempDir(), zap.NewNop())
	if err := os.MkdirAll(filepath.Join(d.path, "t", "rows.lock"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Open("t", "rows", "a"); err == nil || !strings.HasPrefix(err.Error(), "cannot use data_dir") {
		t.Errorf("got %v", err)
	}
}

func TestDamageToAnyFileGivesAllTheEntriesNoneOrAnError(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	outcomes := map[string]int{}
	for range 16 {
		d := filled(t)
		files, _ := filepath.Glob(filepath.Join(d.path, "t", "rows", "*"))
		file := files[random.IntN(len(files))]
		if tables := slices.DeleteFunc(files, func(name string) bool { return filepath.Ext(name) != ".sst" }); random.IntN(2) == 0 {
			file = tables[0]
		}
		content, err := os.ReadFile(file)
		switch at := random.IntN(len(content) + 1); {
		case err != nil:
		case at == len(content) || random.IntN(6) == 0:
			err = os.Remove(file)
		case random.IntN(4) == 0:
			err = os.Truncate(file, int64(at))
		default:
			content[at] ^= 0x10
			err = os.WriteFile(file, content, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		s := open(t, d, "a")
		found, failed := count(t, s), s.Err() != nil
		if s.Close(); !failed && found != 0 && found != entries {
			t.Fatalf("damage to %s left %d entries, and no error", file, found)
		}
		outcomes[fmt.Sprint(found == entries, failed)]++
		if s = open(t, d, "a"); failed && count(t, s) > 0 {
			t.Errorf("a store that had failed was kept")
		}
		s.Close()
	}
	if outcomes["false true"] == 0 || outcomes["false false"] == 0 {
		t.Errorf("the damage was too mild: %v", outcomes)
	}
}

func TestAFullDiskFailsTheStoreAndNotTheProcess(t *testing.T) {
	for _, refused := range []string{".sst", "MANIFEST"} {
		var full atomic.Bool
		d := NewDir(t.TempDir(), zap.NewNop())
		d.FS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if full.Load() && op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, refused) {
				return syscall.ENOSPC
			}
			return nil
		}))
		s := open(t, d, "a")
		full.Store(true)
		var err error
		for i := 0; i < 5 && err == nil; i++ {
			s.Set([]byte("large"), make([]byte, bufferBytes/2))
			err = s.Commit()
		}
		if s.Close(); !errors.Is(err, ErrFull) {
			t.Errorf("with no room for %s, a commit gave %v", refused, err)
		}
		if _, err := os.Stat(s.path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("its files were kept: %v", err)
		}
	}
}

func TestASnapshotKeepsItsEntriesAndSaysWhenItsStoreHasClosed(t *testing.T) {
	s := open(t, filled(t), "a")
	snapshot := s.Snapshot()
	s.DeleteRange([]byte("0"), []byte("1"))
	if err := s.Commit(); err != nil || count(t, s) != 0 {
		t.Fatal("the entries stayed, or ", err)
	}
	next := entries
	for key := range snapshot.Range(nil, nil, true) {
		if next--; string(key) != fmt.Sprintf("%05d", next) {
			t.Fatalf("got %s for %d", key, next)
		}
	}
	if s.Close(); next != 0 || snapshot.Err() != nil {
		t.Fatalf("it lacked %d entries, or %v", next, snapshot.Err())
	}
	if _, found := snapshot.Get([]byte("00001")); found || snapshot.Err() == nil {
		t.Error("a read after the close gave no error")
	}
}
