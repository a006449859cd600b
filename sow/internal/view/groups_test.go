package view

import (
	"fmt"
	"strings"
	"testing"

	"penstock/sow/internal/define"
)

func TestAGroupsRowIsRemovedWithItsLastMember(t *testing.T) {
	r := newRig(t, define.Definition{Filter: "/q > 0", GroupBy: []string{"/g"}, Select: columns("g", "/g", "n", "COUNT(*)", "sum", "SUM(/q)")})
	r.left(`a={"g":"x","q":1}`, `b={"g":"x","q":2}`).writes(`x={"g":"x","n":2,"sum":3}`)
	r.left(`b={"g":"x","q":2.0,"other":1}`).writes()
	r.left(`b={"g":"y","q":2}`).writes(`x={"g":"x","n":1,"sum":1}`, `y={"g":"y","n":1,"sum":2}`)
	r.left("a").writes("x deleted")
	r.left(`b={"g":"y","q":0}`).writes("y match")
}

func TestSumsStayExactAfterAMillionRowsCameAndWent(t *testing.T) {
	r := newRig(t, define.Definition{Source: "made", Select: columns("sum", "SUM(/q)")})
	r.left(`a={"q":0.1}`, `b={"q":0.2}`)
	// One key's new value takes its last one out, so each record is a row that comes and goes.
	passing := []Input{r.input("left", `c={"q":123456789.7}`), r.input("left", `c={"q":1e-9}`), r.input("left", `c={"q":-0.3}`)}
	for i := range 1_000_000 {
		if err := r.Apply(passing[i%len(passing)]); err != nil {
			t.Fatal(err)
		}
	}
	r.left("c").writes(`total={"sum":0.3}`)
}

func TestMinAndMaxFallBackWhenTheirRowLeaves(t *testing.T) {
	r := newRig(t, define.Definition{Select: columns("least", "MIN(/q)", "most", "MAX(/q)", "spread", "MAX(/q) - MIN(/q)")})
	r.left(`a={"q":1}`, `b={"q":9}`, `c={"q":9.0}`, `d={"q":5}`, `e={}`).writes(`total={"least":1,"most":9,"spread":8}`)
	r.left("b").writes()
	r.left("c").writes(`total={"least":1,"most":5,"spread":4}`)
	r.left(`a={"q":7}`).writes(`total={"least":5,"most":7,"spread":2}`)
	r.left("a", "d").writes(`total={"least":null,"most":null,"spread":null}`)
}

func TestTheTotalRowStaysAndAggregatesSkipNulls(t *testing.T) {
	const empty = `total={"rows":0,"n":0,"sum":null,"mean":null}`
	r := newRig(t, define.Definition{Select: columns("rows", "COUNT(*)", "n", "COUNT(/q)", "sum", "SUM(/q)", "mean", "AVG(/q)")})
	r.writes(empty)
	r.left(`a={"q":1}`, `b={"q":"2"}`, `c={"q":null}`, `d={}`, `e={"q":"pear"}`).writes(`total={"rows":5,"n":3,"sum":3,"mean":1.5}`)
	r.left("a", "b", "c", "d", "e").writes(empty)
}

func TestValuesWithOneKeyAreOneGroup(t *testing.T) {
	r := newRig(t, define.Definition{GroupBy: []string{"/g"}, Select: columns("g", "/g", "n", "COUNT(*)")})
	r.left(`a={"g":"7"}`).writes(`7={"g":"7","n":1}`)
	r.left(`b={"g":7.0}`, `c={"g":7}`).writes(`7={"g":7,"n":3}`)
	r.left("b", "c").writes(`7={"g":"7","n":1}`)
	r.left(`d={}`, `e={"g":null}`).writes(`null={"g":null,"n":2}`)

	r = newRig(t, define.Definition{GroupBy: []string{"/g", "/h"}, Select: columns("n", "COUNT(*)")})
	r.left(`a={"g":"7"}`, `b={"g":7,"h":"x"}`).writes(`["7",null]={"n":1}`, `[7,"x"]={"n":1}`)
}

func TestAGroupWhoseRowIsTooLargeIsRejectedUntilItShrinks(t *testing.T) {
	r := newRig(t, define.Definition{GroupBy: []string{"/g"}, Select: columns("most", "MAX(/s)")})
	r.left(`a={"g":"x","s":"a"}`).writes(`x={"most":"a"}`)
	r.left(fmt.Sprintf(`b={"g":"x","s":%q}`, strings.Repeat("z", testRowBytes))).writes("x match")
	r.rejects("/x: the view's row has")
	r.left("b").writes(`x={"most":"a"}`)
}
