package expr

import (
	"strings"
	"testing"
)

func TestEveryCostlyConstructPausesAndCanBeAbandoned(t *testing.T) {
	value := []byte(`{"pad":"` + strings.Repeat("a", 40_000) + `","list":[` + strings.Repeat("1,", 2000) + `1],"in":{"pad":"` + strings.Repeat("a", 40_000) + `"}}`)
	var nested []string
	for i := range 200 {
		nested = append(nested, "/in/x"+Int(int64(i)).String()+" = 1")
	}
	for _, source := range []string{
		`/pad MATCHES '\w{50}$'`,
		`/pad LIKE '%` + strings.Repeat("a_", 50) + `b%'`,
		`/list IN (` + strings.Repeat("2.5, ", 200) + `3)`,
		`/list > /list`,
		strings.Repeat("LENGTH(/pad) + ", 100) + "0 > 0",
		strings.Repeat("LENGTH(KEY()) + ", 100) + "0 > 0",
		strings.Join(nested, " OR "),
	} {
		e, err := Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		var r Record
		run := func(most int) (matches bool, pauses int) {
			r.Reset(value)
			r.Key = value
			if most > 0 {
				r.Pace(0, func() bool {
					pauses++
					return pauses < most
				})
			}
			return e.Match(&r), pauses
		}
		want, _ := run(0)
		if got, pauses := run(1 << 30); got != want || pauses < 10 || r.Abandoned() {
			t.Errorf("%.40s gave %v after %d pauses, and %v with none", source, got, pauses, want)
		}
		if _, pauses := run(3); pauses != 3 || !r.Abandoned() {
			t.Errorf("%.40s paused %d times, and was to be abandoned at the third", source, pauses)
		}
		r.Pace(0, nil)
		if e.Match(&r) != want {
			t.Errorf("%.40s has another result after it was abandoned", source)
		}
	}
}

func TestAPacedPatternMatchesAsAnUnpacedOneDoes(t *testing.T) {
	long := strings.Repeat("é ", 20_000)
	for _, source := range []string{`^ab$`, `ab`, `^ab`, `\bab\b`, `(?i)AB$`, `a.b`, `é ab`, `(?m)^b`, `\x{FFFD}b`, ``} {
		e, err := Compile("KEY() MATCHES '" + source + "'")
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range []string{"ab", "ab" + long, long + "ab", long + "cab" + long, long + "a\xffb", long + "\nb", long} {
			plain, paced := Record{Key: []byte(key)}, Record{Key: []byte(key)}
			if paced.Pace(0, func() bool { return true }); e.Match(&plain) != e.Match(&paced) {
				t.Errorf("%s differs on %.10q…%q", source, key, key[len(key)-2:])
			}
		}
	}
}
