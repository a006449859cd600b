package route

import (
	"testing"

	"penstock/internal/ruleset"
	"penstock/policy/route/internal/aws"
	"penstock/policy/route/internal/routing"
)

func TestAJobGetsNoRulesThatAreMeantForAnotherSourceOrAWSAccount(t *testing.T) {
	catalog, err := ruleset.Compile(nil, ruleset.Env{})
	if err != nil {
		t.Fatal(err)
	}
	opened := &routing.Route{Config: routing.Config{Name: "out", Source: "orders", AWS: aws.Config{AccessKeyID: "dummy-key"}}}
	for name, change := range map[string]func(*routing.Route){
		"":         func(r *routing.Route) { r.Default = "rollback" },
		"source":   func(r *routing.Route) { r.Source = "payments" },
		"identity": func(r *routing.Route) { r.AWS.AccessKeyID = "other-key" },
	} {
		m, now := new(manager), new(*opened)
		change(now)
		m.current.Store(&snapshot{settings: &settings{compiled: []*routing.Route{now}, catalog: catalog}})
		if got, err := m.retainUnchanged(opened); (got == now) != (name == "") || (err == nil) != (name == "") {
			t.Errorf("after a change of %q: %v", name, err)
		}
	}
}
