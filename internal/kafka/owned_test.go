package kafka

import "testing"

func TestTheOwnedSetKeepsItsPointerUntilItsTopicsChange(t *testing.T) {
	c := &Client{prefix: InternalPrefix}
	c.Own("a", "one")
	first := c.Owned()
	if c.Own("b", "one"); c.Owned() != first {
		t.Error("the same topics got another pointer")
	}
	if c.Own("b", "two"); c.Owned() == first || first.HasTopic("two") || !c.Owns("two") || !c.Owns(c.Name("any")) {
		t.Errorf("after a change, the sets are %v and %v", first, c.Owned())
	}
	c.Own("a")
	c.Own("b")
	if c.Preserve("a", "one"); c.Owns(c.Name("any")) || c.Preserves(c.Name("any")) || !c.Preserves("one") {
		t.Error("the prefix counts although nothing is owned, or a preserved topic does not")
	}
}
