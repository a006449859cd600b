//go:build xslt

package ruleset_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func stylesheet(top, root string) string {
	return `<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">` + top + `<xsl:output method="text"/>
<xsl:param name="who" select="'nobody'"/><xsl:template match="/" name="root">` + root + `</xsl:template></xsl:stylesheet>`
}

func TestXSLTTransformsWithParametersAndReachesNoFile(t *testing.T) {
	folder := t.TempDir()
	secret, written := filepath.Join(folder, "secret.xml"), filepath.Join(folder, "written")
	if err := os.WriteFile(secret, []byte(stylesheet("", "secret")), 0o600); err != nil {
		t.Fatal(err)
	}
	given := files{
		"greet":   stylesheet("", `<xsl:value-of select="concat(/r/@to, ' ', $who)"/>`),
		"read":    stylesheet("", `<xsl:value-of select="document('`+secret+`')"/>`),
		"write":   strings.Replace(stylesheet("", `<xsl:document href="`+written+`">x</xsl:document>`), `version="1.0"`, `version="1.1"`, 1),
		"endless": stylesheet("", `<xsl:call-template name="root"/>`),
		"stop":    stylesheet("", `<xsl:message terminate="yes">no</xsl:message>`),
		"include": stylesheet(`<xsl:include href="`+secret+`"/>`, ""),
		"broken":  stylesheet("", `<xsl:value-of select="("/>`),
	}
	use := func(file string) string { return "actions: [{xslt: {file: " + file + ", parameters: {who: user}}}]" }
	expectExamples(t, given, []example{
		{use("greet"), `user=' " or 1¦<r to="Hi"/>`, `0 user=' " or 1¦Hi ' " or 1`}, {use("greet"), `¦<r to="Hi"/>`, "0 ¦Hi nobody"},
		{use("greet"), `¦<!DOCTYPE r [<!ENTITY e SYSTEM "` + secret + `">]><r>&e;</r>`, "-1"}, {use("greet"), "¦<r>", "-1"},
		{use("read"), "¦<r/>", "-1"}, {use("write"), "¦<r/>", "-1"}, {use("endless"), "¦<r/>", "-1"}, {use("stop"), "¦<r/>", "-1"},
	})
	if _, err := os.Stat(written); err == nil {
		t.Error("a stylesheet wrote a file")
	}
	for _, file := range []string{"include", "broken"} {
		if _, err := compile("rulesets: [{name: r, "+use(file)+"}]", given); err == nil || !strings.Contains(err.Error(), "rules.yaml:1:") {
			t.Errorf("%s: got %v", file, err)
		}
	}

	program := mustCompile(t, "rulesets: [{name: r, "+use("greet")+"}]", given)
	var users sync.WaitGroup
	for _, user := range []string{"a", "b", "c", "d"} {
		users.Go(func() {
			for range 200 {
				if got, _ := try(t, program, "user="+user+`¦<r to="Hi"/>`); !strings.HasSuffix(got, "Hi "+user) {
					t.Errorf("%s got %s", user, got)
				}
			}
		})
	}
	users.Wait()
}

func TestAStylesheetStopsWhenItsTimeIsUp(t *testing.T) {
	// Each step is a search of the whole text, and so the count of steps would be far too late.
	given := files{"slow": stylesheet(`<xsl:variable name="all" select="string(/)"/>`, `<xsl:for-each select="//a"><xsl:if test="contains($all, 'xxxxxxxy')">y</xsl:if></xsl:for-each>`)}
	expectToStop(t, "xslt: slow", given, "<r>"+strings.Repeat("x", 1<<20)+strings.Repeat("<a/>", 50_000)+"</r>")
}
