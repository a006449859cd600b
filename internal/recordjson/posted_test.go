package recordjson

import (
	"fmt"
	"testing"
)

func TestPostedHeadersKeepTheirOrderAndLoseNoCharacter(t *testing.T) {
	const half = " holds half of a surrogate pair, which has no UTF-8; send such bytes in base64"
	for headers, want := range map[string]string{
		`null`: "",
		`{ "b":"\ud83d\ude00", "\u0061" : null, "b":"" }`: `b="😀" a=null b="" `,
		`{"\ud800":"v"}`: "headers: a name" + half,
		`{"a":"\udc00"}`: `headers: "a"` + half,
		`{"a":1}`:        `headers: "a" must be a string or null`,
		`["a"]`:          `headers must be an object, such as {"trace":"a1"}`,
	} {
		record, err := Posted{Value: []byte("1"), Headers: []byte(headers)}.Decode()
		var got string
		for _, header := range record.Headers {
			if header.Value == nil {
				got += header.Key + "=null "
			} else {
				got += fmt.Sprintf("%s=%q ", header.Key, header.Value)
			}
		}
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gave %s, want %s", headers, got, want)
		}
	}
}
