package e2e

import "testing"

func TestADeleteThatIsReadBeforeItsRowStillKeepsLowerVersionsOut(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 3)
	u := tableUser{s, t, s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id], version: /seq}]")}
	w := u.timedWriter(orders)
	w.write(1, 20, "1", "")
	w.write(1, 20, "2", "")
	u.expectRows("latest-$ID")
	w.write(0, 10, "", `{"id":1,"seq":7}`)
	w.write(2, 30, "", `{"id":2,"seq":3}`)
	u.expectRows("latest-$ID", `{"id":2,"seq":3}`)
	u.p.Stop()
	u.p.Start()
	w.write(2, 30, "", `{"id":1,"seq":3}`)
	w.write(0, 10, "", `{"id":2,"seq":7}`)
	u.expectRows("latest-$ID")
	u.rebuild("latest-$ID")
	u.expectRows("latest-$ID")
}

func TestAnOldDeleteThatFoundNoRowOutlastsTheKeysNextRecord(t *testing.T) {
	s := suite.Begin(t)
	orders := s.Topic("orders", 3)
	u := tableUser{s, t, s.StartProxy("sow: [{name: latest-$ID, source: orders-$ID, key: [/id], version: /seq}]")}
	w := u.timedWriter(orders)
	w.write(1, 20, "2", "")
	w.write(1, 10_000, "", `{"id":1,"seq":1}`)
	u.expectRows("latest-$ID", `{"id":1,"seq":1}`)
	u.p.Stop() // the next owner keeps only what it takes to be of use
	u.p.Start()
	w.write(1, 10_000, "1", "")
	w.write(2, 30, "", `{"id":2,"seq":3}`)
	u.expectRows("latest-$ID", `{"id":2,"seq":3}`)
	w.write(0, 10, "", `{"id":2,"seq":7}`)
	u.expectRows("latest-$ID")
	u.rebuild("latest-$ID")
	u.expectRows("latest-$ID")
}
