//go:build kafka

package e2e

import (
	"encoding/json"
	"net/url"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

func TestACostlyDefinitionStopsWorkingWhenItIsReplaced(t *testing.T) {
	s := suite.Begin(t)
	wide := s.Topic("wide", 1, "cleanup.policy=compact")
	u := tableUser{s, t, s.StartProxy("sow: [{name: wide-$ID}]")}
	test, err := url.QueryUnescape(costlyTest)
	harness.Must(t, err)
	costly, err := json.Marshal(test)
	harness.Must(t, err)
	u.call(201, "", "PUT /v1/sow/view-$ID/definition", `{"source":"wide-$ID","filter":`+string(costly)+`}`)
	u.expectRows("view-$ID")
	row := client.Record{Topic: wide, Key: "k", Value: paddedRow}
	transaction := tableWriter(t, s.Direct, s.Name("writer")) // so that they come in one step, which would outlast the test
	harness.Must(t, transaction.Begin())
	transaction.MustSend(row, row, row, row, row)
	harness.Must(t, transaction.Commit())
	u.p.AwaitStatus("/v1/sow/"+s.Name("view"), 503)
	u.call(200, "", "PUT /v1/sow/view-$ID/definition", `{"source":"wide-$ID","select":{"n":"LENGTH(/pad)"}}`)
	u.expectRows("view-$ID", `{"n":900000}`)
}
