package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// awaitChange takes the state of a table's change, or "" for none.
func (u tableUser) awaitChange(table, state string) {
	u.t.Helper()
	u.Eventually(fmt.Sprintf("the change of %s to be %q", table, state), func() error {
		var list struct {
			Tables []struct {
				Name, State, Reason string
				Change              struct{ State string }
			}
		}
		err := u.p.GetJSON("/v1/sow", &list)
		for _, t := range list.Tables {
			if t.Name == u.fill(table) && t.State == "ready" && t.Change.State == state {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the tables are %+v", list.Tables))
	})
}

func TestADefinitionChangesInPlaceAndLosesRowsOnlyWhenAsked(t *testing.T) {
	const rows = 802
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	u := tableUser{s, t, s.StartProxy("cluster: {heartbeat_timeout: 5s}")}
	create := func(want string, args ...string) {
		t.Helper()
		u.run(0, want, "", append([]string{"sow", "create"}, args...)...)
	}
	table := []string{"latest-$ID", "--source", "orders-$ID", "--key", "/id"}
	slim := []string{"slim-$ID", "--source", "latest-$ID", "--select", "q=/q"}
	create("", table...)
	create("", slim...)
	create("", "total-$ID", "--source", "slim-$ID", "--select", "q=SUM(/q)")
	var lines strings.Builder
	for id := range rows {
		fmt.Fprintf(&lines, `{"id":%d,"v":5,"q":1}`+"\n", id)
	}
	u.run(0, fmt.Sprint(rows), lines.String(), "publish", "orders-$ID")
	u.expectRows("total-$ID", `{"q":802}`)
	trimmed, err := s.Admin.DeleteRecords(s.Context(), kadm.Offsets{orders: {0: {Topic: orders, At: rows - 1}}})
	harness.Must(t, errors.Join(err, trimmed.Error()))
	log := func(table string) []client.Record { return s.ReadAll(s.Name(table), client.ReadCommitted) }
	totals := len(log("total"))

	// The table gains a version, and the view a column.
	table = append(table, "--version", "/v")
	create(`{"rows":802,"added":0,"changed":802,"removed":0,"lost":0,"rejected":0}`, append(table, "--dry-run", "--output", "json")...)
	create("", table...)
	create("", append(slim, "--select", "id=/id")...)
	u.awaitChange("total-$ID", "")
	if got := u.count("slim-$ID", "/id >= 0"); got != rows || len(log("total")) != totals {
		t.Errorf("%d rows have the new column, and the view on them wrote %d records", got, len(log("total"))-totals)
	}
	for _, name := range []string{"latest", "slim"} {
		if written := log(name); len(written) != 2*rows || slices.ContainsFunc(written, func(r client.Record) bool { return r.Tombstone }) {
			t.Errorf("%s has %d records, and should have each row twice and no tombstone", name, len(written))
		}
	}
	u.run(0, "2", `{"id":1,"v":4,"q":100}`+"\n"+`{"id":2,"v":6,"q":2,"sku":"a"}`, "publish", "orders-$ID")
	u.expectRows("total-$ID", `{"q":803}`)

	// All but two rows have lost their records, and none of those has the new key.
	config := filepath.Join(t.TempDir(), "penstock.yaml")
	text := u.fill("upstream: {brokers: [" + s.Direct.Bootstrap + "]}\ncluster: {name: $ID}\nsow: [{name: latest-$ID, source: orders-$ID, key: [/sku]}]")
	harness.Must(t, os.WriteFile(config, []byte(text), 0o600))
	if got := s.Spawn(s.Command("check", "--connect", "--config", config)).Wait(); got.Code != 1 || !strings.Contains(got.Stdout, "would lose 800 of 802 rows") {
		t.Errorf("the check gave %+v", got)
	}
	create("", "latest-$ID", "--source", "orders-$ID", "--key", "/sku")
	u.p.Kill()
	u.p = s.StartProxy("cluster: {heartbeat_timeout: 5s}")
	u.awaitChange("latest-$ID", "held")
	u.run(0, "1", `{"id":900,"v":1,"q":1}`, "publish", "orders-$ID")
	u.expectRows("total-$ID", `{"q":804}`)
	u.call(http.StatusOK, `"rows":803,"added":1,"changed":0,"removed":803,"lost":800`, "POST /v1/sow/latest-$ID/rebuild?dry_run=true", "")
	u.run(1, "would lose 800 of 803 rows", "", "sow", "rebuild", "latest-$ID")
	u.run(0, "latest-$ID", "", "sow", "rebuild", "latest-$ID", "--accept-loss")
	u.awaitChange("total-$ID", "")
	u.expectRows("total-$ID", `{"q":2}`)
}
