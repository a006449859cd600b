//go:build !xslt

package ruleset_test

import (
	"strings"
	"testing"
)

func TestABuildWithoutXSLTSaysHowToGetOne(t *testing.T) {
	_, err := compile("rulesets: [{name: r, actions: [{xslt: s.xsl}]}]", files{"s.xsl": "<s/>"})
	if err == nil || !strings.Contains(err.Error(), "make build-xslt") {
		t.Errorf("got %v", err)
	}
}
