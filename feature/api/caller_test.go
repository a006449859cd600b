package api

import (
	"testing"

	"penstock/internal/setting"
)

func TestAGlobIsCoveredOnlyIfEveryTopicThatItCanMatchIs(t *testing.T) {
	caller := Caller{Topics: []setting.Pattern{"orders.*", "log.?"}}
	for pattern, want := range map[setting.Pattern]bool{
		"orders.eu": true, "orders.*": true, "orders.e?.*": true, "log.a": true, "log.?": true, "log.*": false, "orders*": false, "*": false, "orders?eu": false,
	} {
		if caller.CoversPattern(pattern) != want {
			t.Errorf("%s: want %v", pattern, want)
		}
	}
}
