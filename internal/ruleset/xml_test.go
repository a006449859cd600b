package ruleset_test

import (
	"strings"
	"testing"
)

func TestXMLCutRemovesAllThatItsPathFinds(t *testing.T) {
	cut := func(path string) string {
		return `actions: [{xml_cut: {path: "` + path + `", namespaces: {s: "urn:secret", d: "urn:d"}}}]`
	}
	const secrets = `¦<r xmlns:p="urn:secret" p:pin="1" n="2"><p:card>4111</p:card><cvv xmlns="urn:secret"/><id/></r>`
	expectExamples(t, nil, []example{
		{cut("//s:*"), secrets, `0 ¦<r xmlns:p="urn:secret" p:pin="1" n="2"><id/></r>`},
		{cut("//@s:* | /r/*[position() < last()]//text()"), secrets, `0 ¦<r xmlns:p="urn:secret" n="2"><p:card/><cvv xmlns="urn:secret"/><id/></r>`},
		{cut("//@* | /r//*"), secrets, `0 ¦<r xmlns:p="urn:secret"/>`}, {cut("/r/namespace::p"), secrets, "-1"}, {cut("/"), secrets, "-1"},
		{cut("/r/text()[1]"), `¦<r>41<![CDATA[1]]>1<a/>b</r>`, `0 ¦<r><a/>b</r>`},
		{cut("//comment() | //processing-instruction()"), "¦<?xml version='1.0'?><!--a-->\n<r><?b?></r>", "0 ¦<?xml version='1.0'?>\n<r/>"},
		{cut("/r/a"), `¦<r><a/>&#55295;&#57344;<!--&#xD800;--><![CDATA[&#xD800;]]></r>`, "0 ¦<r>\uD7FF\uE000<!--&#xD800;-->&amp;#xD800;</r>"},
		// A name with no prefix does not find these, and they must not pass for cut.
		{cut("/r/card"), `¦<r xmlns="urn:d"><card/></r>`, "-1"}, {cut("//card | //@pin"), `¦<r pin="1"><card xmlns="urn:d"/></r>`, "-1"},
		{cut("//card | //d:card"), `¦<r><card xmlns="urn:d"/></r>`, "0 ¦<r/>"}, {cut("/r/card"), `¦<r xmlns="urn:d"/>`, "0"},
	})
}

func TestWhatIsNotWellFormedIsNotTakenForXML(t *testing.T) {
	program := mustCompile(t, `rulesets: [{name: r, actions: [{xml_cut: //a}]}]`, nil)
	for body, want := range map[string]string{
		"": "no root element", "<r>": "r is not closed", "<r></a>": "end tag of a", "</r>": "end tag of r", "<r/>x": "text outside",
		"<p:r/>": "the prefix of p:r is not declared", `<r><a xmlns:p="u"/><b p:n="1"/></r>`: "the prefix of p:n is not declared",
		"<r><?xml version='1.0'?></r>": "does not come first", "<?xml version='1.0' encoding='runes'?><r/>": `"runes" is not known`, "<r>&nbsp;</r>": "entity",
		"<r>&#55357;&#56832;</r>": "&#55357; is half", "<r n='&#x0DFFF;'/>": "&#x0DFFF; is half", "<r>&#55296;</r>": "half", "<r>&#57343;</r>": "half",
	} {
		if _, e := try(t, program, "¦"+body); !strings.Contains(e.Reason, want) {
			t.Errorf("%q: got %q, want %q", body, e.Reason, want)
		}
	}
}
