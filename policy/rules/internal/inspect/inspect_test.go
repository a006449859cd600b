package inspect

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

func TestOnlyARecordThatTakesTooLongIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noticed := make(chan [2]int, 2)
		w := startWatchdog(time.Second, func(batch, record int) { noticed <- [2]int{batch, record} })
		for record := range 5 {
			w.enter(1, record)
			time.Sleep(999 * time.Millisecond)
		}
		w.enter(1, betweenRecords)
		time.Sleep(time.Minute)
		w.enter(2, 7)
		began := time.Now()
		if got := <-noticed; got != [2]int{2, 7} || time.Since(began) < time.Second || time.Since(began) > 1125*time.Millisecond {
			t.Errorf("it noticed %v after %v", got, time.Since(began))
		}
	})
}

func TestAReasonThatQuotesARecordFitsEveryReply(t *testing.T) {
	if message := (Batch{}).invalid(0, strings.Repeat("\xff", 1<<16)).Message; len(message) > 5000 || !utf8.ValidString(message) {
		t.Errorf("the message has %d bytes", len(message))
	}
}
