package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const sharedOutConfig = `
admin:
  tokens:
    - {name: all, token: token-for-everything, role: admin}
    - {name: narrow, token: token-for-one-table, role: read, topics: [latest-$ID]}
sow_limits: {hold: [%s]}
sow:
  - {name: latest-$ID, source: orders-$ID, key: [/id]}
  - {name: large-$ID, source: latest-$ID, filter: /q > 5}
`

func startHolder(t *testing.T, s *harness.Scenario, config string) tableUser {
	p := s.NewProxy()
	p.Token = "token-for-everything"
	p.Configure(config)
	p.Start()
	return tableUser{s, t, p}
}

// awaitHolders waits until the proxy lacks a table, and names exactly these others.
func (u tableUser) awaitHolders(table string, holders ...tableUser) {
	u.t.Helper()
	var want []string
	for _, holder := range holders {
		want = append(want, "http://"+holder.p.AdminAddr)
	}
	u.Eventually("the holders of "+table, func() error {
		var list struct {
			Tables []struct {
				Name, State string
				HeldBy      []struct{ Admin string } `json:"held_by"`
			}
		}
		err := u.p.GetJSON("/v1/sow", &list)
		for _, status := range list.Tables {
			var got []string
			for _, holder := range status.HeldBy {
				got = append(got, holder.Admin)
			}
			if status.Name == u.fill(table) && status.State == "not_held" && slices.Equal(got, want) {
				return nil
			}
		}
		return fmt.Errorf("got %+v, %w", list, err)
	})
}

func TestProxiesShareTablesOutAndNameEachOther(t *testing.T) {
	s := suite.Begin(t)
	orders, latest := s.Topic("orders", 1), s.Name("latest")
	rows := startHolder(t, s, fmt.Sprintf(sharedOutConfig, "lat*"))
	view := startHolder(t, s, fmt.Sprintf(sharedOutConfig, "large-$ID"))
	writer := tableWriter(t, view.p.Conn(), "")
	for _, value := range []string{`{"id":1,"q":1}`, `{"id":1,"q":7}`, `{"id":2,"q":2}`} {
		writer.MustSend(client.Record{Topic: orders, Value: value})
		rows.p.AwaitStatus("/v1/sow/"+latest+"?limit=0", http.StatusOK) // so that the topic has every version
	}
	view.expectRows("large-$ID", `{"id":1,"q":7}`)
	view.awaitHolders("latest-$ID", rows)
	rows.awaitHolders("large-$ID", view)
	view.call(http.StatusOK, `"policies_differ":false`, "GET /v1/status", "")

	there := "http://" + rows.p.AdminAddr
	for _, operation := range []string{
		"GET /v1/sow/latest-$ID", "GET /v1/sow/latest-$ID/count?consistency=local", "GET /v1/sow/latest-$ID/keys/1", "GET /v1/sow/latest-$ID/watch",
		"GET /v1/sow-search?tables=^la", "GET /v1/sow-search/watch?tables=^la", "DELETE /v1/sow/latest-$ID/keys/1", "DELETE /v1/sow/latest-$ID?filter=TRUE",
	} {
		if answer := view.call(http.StatusServiceUnavailable, there, operation, ""); !strings.Contains(answer, "sow_limits.hold") {
			t.Errorf("%s does not say why: %s", operation, answer)
		}
	}
	view.call(http.StatusOK, `"q":7`, "GET /v1/sow-search?tables=^large", "")
	rows.expectRows("latest-$ID", `{"id":1,"q":7}`, `{"id":2,"q":2}`)

	// A token that may not learn of the source still learns where to ask.
	view.p.Token = "token-for-one-table"
	view.call(http.StatusServiceUnavailable, there, "GET /v1/sow/latest-$ID", "")
	view.awaitHolders("latest-$ID", rows)
	view.p.Token = rows.p.Token

	for p, want := range map[*harness.Proxy][]string{rows.p: {`{"id":1,"q":7}`}, view.p: {`{"id":1,"q":1}`, `{"id":1,"q":7}`}} {
		consumer := suite.Client(t, client.FranzGo).Consumer(t, client.ConsumerConfig{Conn: p.Conn(), Assign: []client.Partition{{Topic: latest}}})
		if got := tableHistory(consumer.AwaitRecords(len(want) + 1))["1"]; !slices.Equal(got, want) {
			t.Errorf("a consumer on %s got %q, want %q", p.Addr, got, want)
		}
	}

	hold := func(u tableUser, tables string) {
		u.p.Configure(fmt.Sprintf(sharedOutConfig, tables))
		u.call(http.StatusOK, "", "POST /v1/reload", "")
	}
	hold(view, "'*'")
	view.expectRows("latest-$ID", `{"id":1,"q":7}`, `{"id":2,"q":2}`)
	hold(rows, "")
	rows.awaitHolders("latest-$ID", view)
	view.p.Stop()
	rows.awaitHolders("latest-$ID")
	rows.call(http.StatusServiceUnavailable, "no live proxy", "GET /v1/sow/latest-$ID", "")
}

func TestATableOnDiskIsLeftToProxiesWithADataDir(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 1)
	with, without := startHolder(t, s, "data_dir: "+t.TempDir()), startHolder(t, s, "")
	// Two jobs would otherwise be shared out.
	for _, table := range []string{"first", "second"} {
		with.call(http.StatusCreated, "", "PUT /v1/sow/"+table+"-$ID/definition", `{"source":"orders-$ID","key":["/id"],"storage":"disk"}`)
		without.awaitHolders(table+"-$ID", with)
	}
	without.call(http.StatusServiceUnavailable, "no data_dir", "GET /v1/sow/first-$ID", "")
	without.call(http.StatusCreated, "", "PUT /v1/sow/view-$ID/definition", `{"source":"second-$ID","filter":"/id > 0"}`)
	tableWriter(t, s.Direct, "").MustSend(client.Record{Topic: orders, Value: `{"id":1}`})
	without.expectRows("view-$ID", `{"id":1}`)
	if owner := s.Owner(maintainerOf(s.Name("view")), with.p, without.p); owner != without.p {
		t.Error("the proxy with no data_dir has no job, though it could run the view's")
	}
	for _, table := range []string{"first", "second"} {
		if s.Owner(maintainerOf(s.Name(table)), with.p, without.p) != with.p {
			t.Errorf("the proxy with no data_dir maintains %s", table)
		}
	}
}
