package sow

import (
	"slices"
	"strings"
	"testing"
	"time"

	"penstock/feature"
	"penstock/sow/internal/define"
)

func TestValidateNamesTheFieldAndTheFix(t *testing.T) {
	orders := define.Definition{Name: "orders.sow", Source: "orders"}
	self := define.JoinDefinitions{{Table: "orders.sow", Key: []string{"/parent"}, As: "a"}}
	for want, config := range map[string][]define.Definition{
		"[0].name: a topic name is required":                                                       {{}},
		`[0].name: "a*" holds '*'`:                                                                 {{Name: "a*"}},
		"[0].name: names that begin with _penstock.":                                               {{Name: "_penstock.control"}},
		"[0].name: is too long":                                                                    {{Name: strings.Repeat("a", 245), Source: "s"}},
		`[1].name: the table "a" is defined twice`:                                                 {{Name: "a"}, {Name: "a"}},
		`[0].name: "orders.sow.errors" is where the table`:                                         {{Name: "orders.sow.errors"}, orders},
		"[0].source: a table cannot be its own source":                                             {{Name: "a", Source: "a"}},
		`[0].source: "a b" holds ' '`:                                                              {{Name: "a", Source: "a b"}},
		`[1].source: "orders.sow.errors" is written by a`:                                          {orders, {Name: "b", Source: "orders.sow.errors"}},
		"[0].key: a table indexed in place uses each record":                                       {{Name: "a", Key: []string{"/id"}}},
		"[0].key: a key has at most 16":                                                            {{Name: "a", Source: "s", Key: slices.Repeat([]string{"/id"}, 17)}},
		"[0].key[1]: column 1: expected a value":                                                   {{Name: "a", Source: "s", Key: []string{"/id", "id"}}},
		`[0].format: "xml" is not known; use json`:                                                 {{Name: "a", Format: "xml"}},
		`[0].key_format: "xml" is not known; use text or json`:                                     {{Name: "a", KeyFormat: "xml"}},
		"[1].key_format: a view keeps the keys":                                                    {orders, {Name: "b", Source: "orders.sow", KeyFormat: "json"}},
		"[0].ttl: a table indexed in place":                                                        {{Name: "a", TTL: time.Second}},
		"[0].history: must not be negative":                                                        {{Name: "a", History: -time.Second}},
		"[1].filter: only a view has this, and \"orders\" is not a table; did you mean orders.sow": {orders, {Name: "b", Source: "orders", Filter: "/a"}},
		"[1].filter: column 5: expected":                                                           {orders, {Name: "b", Source: "orders.sow", Filter: "/a ="}},
		"[1].filter: NOW() would change":                                                           {orders, {Name: "b", Source: "orders.sow", Filter: "/a < NOW()"}},
		"[1].key: a view keeps the keys":                                                           {orders, {Name: "b", Source: "orders.sow", Key: []string{"/a"}}},
		"[1].group_by: add select":                                                                 {orders, {Name: "b", Source: "orders.sow", GroupBy: []string{"/a"}}},
		"[1].select":                                                                               {orders, {Name: "b", Source: "orders.sow", GroupBy: []string{"/a"}, Select: columns("b", "/b")}},
		`[1].join.table: "order.sow" is not a table; did you mean orders.sow`:                      {orders, {Name: "b", Source: "orders.sow", Joins: define.JoinDefinitions{{Table: "order.sow"}}}},
		`[1].join[1].as: an earlier join already gives the field "a"`:                              {orders, {Name: "b", Source: "orders.sow", Joins: slices.Repeat(self, 2)}},
		"[1].join: a view has at most 8 joins":                                                     {orders, {Name: "b", Source: "orders.sow", Joins: slices.Repeat(self, 9)}},
		"[1].join[1].table: tables cannot read each other":                                         {orders, {Name: "b", Source: "orders.sow", Joins: define.JoinDefinitions{self[0], {Table: "b"}}}},
		"[1].source: tables cannot read each other in a circle":                                    {{Name: "a", Source: "b"}, {Name: "b", Source: "a"}},
		"[0].max_memory_bytes: must be more than zero":                                             {{Name: "a", MaxMemoryBytes: -1}},
	} {
		if err := (&settings{Tables: config}).Validate(new(feature.Config)); err == nil || !strings.HasPrefix(err.Error(), "sow"+want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAKeyFormatMayNeedTheRegistry(t *testing.T) {
	own := settings{Tables: []define.Definition{{Name: "a", KeyFormat: "avro"}}}
	expectError(t, own.Validate(new(feature.Config)), "sow[0].key_format: avro needs the schemas")
}

func TestOnlyMaintainedTablesOwnTopics(t *testing.T) {
	config := []define.Definition{{Name: "prices"}, {Name: "by_sku", Source: "prices", Key: []string{"/sku"}}}
	own := settings{Tables: config}
	if err := own.Validate(new(feature.Config)); err != nil || config[0].Format != "json" || config[1].MaxMemoryBytes != 1<<30 {
		t.Fatalf("got %+v, %v", config, err)
	}
	var governed []string
	for _, scope := range own.Policy().Governs {
		governed = append(governed, string(scope.Kind)+" "+string(scope.Pattern))
	}
	if want := []string{"edited_topic prices", "owned_topic by_sku", "owned_topic by_sku.errors"}; !slices.Equal(governed, want) {
		t.Errorf("got %v, want %v", governed, want)
	}
}
