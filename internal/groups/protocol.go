package groups

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy"
	"penstock/wire"
)

// GroupOf reads the group id of a request to join, stay in, leave or commit to a
// group. An OffsetFetch may name several, and needs ReadOffsetFetch.
func GroupOf(r *proxy.Request) (string, error) {
	return groupIn(r.Key(), r.Version(), r.Body())
}

func groupIn(key kmsg.Key, version int16, body []byte) (string, error) {
	reader := kbin.Reader{Src: body}
	read := reader.String
	if wire.Flexible(key, version) {
		read = reader.CompactString
	}
	group := read()
	if key == kmsg.TxnOffsetCommit {
		group = read() // the first was the transactional id
	}
	if !reader.Ok() {
		return "", fmt.Errorf("malformed %s request: its group id is cut short", key.Name())
	}
	return group, nil
}
