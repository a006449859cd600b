//go:build kafka

package e2e

import (
	"fmt"
	"testing"

	"penstock/e2e/client"
)

const joinsConfig = `
data_dir: %q
sow:
  - {name: staff-$ID}
  - {name: sites-$ID}
  - {name: orders.sow-$ID, source: orders-$ID, key: [/id], storage: disk}
  - name: sales-$ID
    source: orders.sow-$ID
    storage: disk
    join:
      - {table: staff-$ID, key: [/by], as: seller}
      - {table: staff-$ID, key: [/seller/boss], as: boss}
      - {table: sites-$ID, key: [/boss/site], as: site}
    group_by: [/site/city]
    select: {city: /site/city, least: MIN(/qty), total: SUM(/qty)}
`

func TestAViewOnDiskFollowsSeveralJoinsThroughARestart(t *testing.T) {
	s := suite.Begin(t)
	staff, sites, orders := s.Topic("staff", 2, "cleanup.policy=compact"), s.Topic("sites", 1, "cleanup.policy=compact"), s.Topic("orders", 2)
	writer := tableWriter(t, s.Direct, "")
	writer.MustSend(
		client.Record{Topic: sites, Key: "n", Value: `{"city":"Oslo"}`}, client.Record{Topic: sites, Key: "s", Value: `{"city":"Rome"}`},
		client.Record{Topic: staff, Key: "ann", Value: `{"boss":"eve"}`}, client.Record{Topic: staff, Key: "bob", Value: `{"boss":"joe"}`},
		client.Record{Topic: staff, Partition: 1, Key: "eve", Value: `{"site":"n"}`}, client.Record{Topic: staff, Partition: 1, Key: "joe", Value: `{"site":"s"}`},
		client.Record{Topic: orders, Value: `{"id":1,"by":"ann","qty":1}`}, client.Record{Topic: orders, Partition: 1, Value: `{"id":2,"by":"ann","qty":2.5}`},
		client.Record{Topic: orders, Value: `{"id":3,"by":"bob","qty":4}`},
	)
	u := tableUser{s, t, s.StartProxy(fmt.Sprintf(joinsConfig, t.TempDir()))}
	u.expectRows("sales-$ID", `{"city":"Oslo","least":1,"total":3.5}`, `{"city":"Rome","least":4,"total":4}`)

	u.p.Stop()
	writer.MustSend(client.Record{Topic: orders, Key: "1", Tombstone: true}, client.Record{Topic: staff, Key: "bob", Value: `{"boss":"eve"}`})
	u.p.Start()
	u.expectRows("sales-$ID", `{"city":"Oslo","least":2.5,"total":6.5}`)

	writer.MustSend(client.Record{Topic: sites, Key: "n", Value: `{"city":"Bergen"}`})
	u.expectRows("sales-$ID", `{"city":"Bergen","least":2.5,"total":6.5}`)
	u.p.Stop() // before its data_dir is deleted
}
