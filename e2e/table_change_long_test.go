//go:build kafka && long

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/harness"
)

// Each row's new key is another row's old one, and the source has neither. So half of the differences would lose rows for good.
func TestAProxyThatIsKilledWhileItWritesTheDifferencesLosesNoRow(t *testing.T) {
	const rows, config = 100_000, "cluster: {heartbeat_timeout: 5s}\nsow: [{name: latest-$ID, source: orders-$ID, key: [%s]}]"
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	u := tableUser{s, t, s.StartProxy(fmt.Sprintf(config, "/id"))}
	var lines strings.Builder
	for id := range rows {
		fmt.Fprintf(&lines, `{"id":%d,"next":%d,"pad":"%0200d"}`+"\n", id, (id+1)%rows, 0)
	}
	u.run(0, fmt.Sprint(rows), lines.String(), "publish", "orders-$ID")
	u.count("latest-$ID", "TRUE")
	trimmed, err := s.Admin.DeleteRecords(s.Context(), kadm.Offsets{orders: {0: {Topic: orders, At: rows}}})
	harness.Must(t, errors.Join(err, trimmed.Error()))
	u.p.Stop()

	u.p = s.StartProxy(fmt.Sprintf(config, "/next"))
	end := func(list func(context.Context, ...string) (kadm.ListedOffsets, error)) int64 {
		listed, err := list(s.Context(), s.Name("latest"))
		harness.Must(t, err)
		return listed[s.Name("latest")][0].Offset
	}
	u.Until("the first differences", func() bool { return end(s.Admin.ListEndOffsets) > rows+1 })
	u.p.Kill()
	if end(s.Admin.ListCommittedOffsets) > rows+1 {
		t.Log("the change was made before the kill")
	}
	u.p = s.StartProxy(fmt.Sprintf(config, "/next"))
	u.awaitChange("latest-$ID", "")
	if all, moved := u.count("latest-$ID", "TRUE"), u.count("latest-$ID", "KEY() = CONCAT('', /next)"); all != rows || moved != rows {
		t.Errorf("the table has %d rows, of which %d have the new key", all, moved)
	}
}
