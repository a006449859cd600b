package view

import (
	"strings"
	"testing"

	"penstock/sow/internal/define"
)

func TestAJoinedRowFollowsEachChangeOnEitherSide(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/c")})
	r.left(`a={"c":7}`, `b={"c":"7"}`, `z={"c":8}`).writes(`a={"c":7,"r":null}`, `b={"c":"7","r":null}`, `z={"c":8,"r":null}`)
	r.right(`7={"v":1}`).writes(`a={"c":7,"r":{"v":1}}`, `b={"c":"7","r":{"v":1}}`)
	r.right(`7={"v":1}`, `9={"v":9}`).writes()
	r.left(`b={"c":9}`).writes(`b={"c":9,"r":{"v":9}}`)
	r.right(`7={"v":2}`).writes(`a={"c":7,"r":{"v":2}}`)
	r.right("7").writes(`a={"c":7,"r":null}`)
	r.left("b").writes("b deleted")
	r.right("9").writes()
}

func TestANullJoinKeyMatchesNoRow(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/c")})
	r.right("null=1").left(`a={}`, `b={"c":null}`, `c={"c":""}`).writes(`a={"r":null}`, `b={"c":null,"r":null}`, `c={"c":"","r":null}`)
	r.right("=2", "null=3").writes(`c={"c":"","r":2}`)
}

func TestTheJoinedFieldReplacesOneOfItsName(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/r", "/s")})
	r.right(`["x",1]= [true] `).left(`a= { "\u0072" : "x", "s":1, "t":{"r":1} }`).writes(`a={"s":1,"t":{"r":1},"r":[true]}`)
	r = newRig(t, define.Definition{Joins: joinOn("/s")})
	r.right(`1=true`).left(`a={"\u0072":"x","s":1,"r":0}`).writes(`a={"s":1,"r":true}`)
}

func TestAJoinFeedsTheFilterAndTheGroups(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/c"), Filter: "/r/open", GroupBy: []string{"/r/city"}, Select: columns("sum", "SUM(/q * /r/rate)")})
	r.left(`a={"c":1,"q":1}`, `b={"c":1,"q":2}`, `c={"c":2,"q":4}`).writes()
	r.right(`1={"open":true,"city":"oslo","rate":0.5}`).writes(`oslo={"sum":1.5}`)
	r.right(`2={"open":true,"city":"oslo","rate":1}`).writes(`oslo={"sum":5.5}`)
	r.right(`1={"open":true,"city":"rome","rate":1}`).writes(`oslo={"sum":4}`, `rome={"sum":3}`)
	r.right("2").writes("oslo match")
}

func TestAJoinRejectsRowsThatItCannotUse(t *testing.T) {
	r := newRig(t, define.Definition{Joins: joinOn("/c")})
	r.right("1=1").left(`a={"c":1}`, "b=[1]").writes(`a={"c":1,"r":1}`)
	r.right("1=oops").writes(`a={"c":1,"r":null}`)
	r.right(`1="` + strings.Repeat("x", testRowBytes) + `"`).writes("a match")
	r.right("1=2").writes(`a={"c":1,"r":2}`)
	r.rejects("left/b: a join adds a field", "right/1: the value is not JSON", "left/a: the view's row has")
}

func TestALaterJoinFollowsTheFieldOfAnEarlierOne(t *testing.T) {
	r := newRig(t, define.Definition{
		Joins:  append(joinOn("/c"), define.JoinDefinition{Table: "made", Key: []string{"/r/city"}, As: "city"}),
		Select: columns("land", "/city/land"),
	})
	cities := func(text string) *rig {
		r.must(r.ApplyJoined(1, r.input("made", text)))
		return r
	}
	cities(`oslo={"land":"no"}`).left(`a={"c":1}`).writes(`a={"land":null}`)
	r.right(`1={"city":"oslo"}`).writes(`a={"land":"no"}`)
	r.right(`1={"city":"rome"}`).writes(`a={"land":null}`)
	cities("oslo").writes()
	cities(`rome={"land":"it"}`).writes(`a={"land":"it"}`)
	r.right(`1={"city":"rome","city":"oslo"}`).writes("a match")
	r.rejects("left/a: ")
	r.right(`1={"city":"rome"}`).writes(`a={"land":"it"}`)
}

func TestTheRevisionOfOneJoinIsSpelledAsItAlwaysWas(t *testing.T) {
	one := compile(t, define.Definition{Joins: joinOn("/c")}).Revision
	if !strings.HasPrefix(one, `v1 source=left key=[] join=right[/c] as "r" on=`) || strings.Count(one, " on=") != 2 {
		t.Errorf("got %s", one)
	}
	twice := compile(t, define.Definition{Joins: append(joinOn("/c"), define.JoinDefinition{Table: "right", Key: []string{"/d"}, As: "s"})}).Revision
	if twice != strings.Replace(one, " on=", ` join=right[/d] as "s" on=`, 1) {
		t.Errorf("got %s", twice)
	}
}
