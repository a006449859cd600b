package setting

import (
	"slices"
	"testing"
)

func TestGlobsOverlapJustWhenSomeNameFitsBoth(t *testing.T) {
	spell := func(letters string, length int) []string {
		all := []string{""}
		for i := 0; len(all[i]) < length; i++ {
			for _, letter := range letters {
				all = append(all, all[i]+string(letter))
			}
		}
		return all
	}
	globs, names := spell("ab*?", 3), spell("ab", 6)
	for _, p := range globs {
		for _, q := range globs {
			want := slices.ContainsFunc(names, func(name string) bool { return Pattern(p).Match(name) && Pattern(q).Match(name) })
			if Pattern(p).Overlaps(Pattern(q)) != want {
				t.Errorf("%q and %q: want %t", p, q, want)
			}
		}
	}
}
