package membership

import (
	"strconv"
	"strings"
	"testing"
)

const storedExample = `{"v":1,"members":[{"id":"a","instance":"i","principal":"User:u","client":"c","address":"10.0.0.1","proxy":"p","session_ms":6000,"questions":2,"answers":1},{"ticket":"t"}]}`

func TestTheStoredFormatIsFixed(t *testing.T) {
	want := Group{
		{ID: "a", Instance: "i", Principal: "User:u", Client: "c", Address: "10.0.0.1", Proxy: "p", SessionMillis: 6000, Probes: 2, Answers: 1},
		{Reservation: "t"},
	}
	group, err := Decode(storedExample)
	expectEqual(t, err, nil)
	expectEqual(t, group, want)
	text, err := want.Encode()
	expectEqual(t, err, nil)
	expectEqual(t, text, storedExample)
	expectEqual(t, want.AgeKeys(), []string{"2?a", "t"})
}

func TestAnUnreadableGroupIsAnError(t *testing.T) {
	for text, want := range map[string]string{`{"v":2}`: "has format 2", `{"v":1,`: "damaged", `{}`: "has format 0"} {
		if _, err := Decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAFullGroupLetsItsUnrecordedMembersJoinAgain(t *testing.T) {
	var group Group
	view := listing()
	for i := range maxMembers + 1 {
		id := strconv.Itoa(i)
		view.Listed = append(view.Listed, Listed{ID: id})
		group = group.Confirm(view, Member{ID: id}, true)
	}
	expectEqual(t, len(group), maxMembers)
	expectEqual(t, group.Exclusive(view, applying(strconv.Itoa(maxMembers), "")), Decision{Outcome: Admit, Next: group})
}

func FuzzDecode(f *testing.F) {
	f.Add(storedExample)
	f.Fuzz(func(t *testing.T, text string) {
		group, err := Decode(text)
		if err != nil {
			return
		}
		again, err := group.Encode()
		expectEqual(t, err, nil)
		decoded, err := Decode(again)
		expectEqual(t, err, nil)
		expectEqual(t, decoded, group)
		if group.Exclusive(listing(Listed{ID: "a"}), applying("b", "")).Outcome == Admit {
			t.Errorf("%s admits a second member", text)
		}
	})
}
