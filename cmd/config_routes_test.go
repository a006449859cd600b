package cmd

import (
	"strings"
	"testing"
	"time"
)

func TestAMistakeInARouteNamesItsLineAndItsFix(t *testing.T) {
	f := newFolder(t)
	const route = "routes:\n- name: r\n  source: in\n"
	rule := func(text string) string { return route + "  rules:\n  - " + text }
	to := func(kafka string) string { return rule("to: {kafka: {" + kafka + "}}") }
	setting := func(text string) string { return route + "  " + text + "\n  rules: [{to: {discard: true}}]" }
	const inKafka = "p.yaml:6: routes[0].rules[0].to.kafka."
	for text, want := range map[string]string{
		route:                           "p.yaml:3: routes[0].rules: give 1 to 256 rules",
		"routes: [{name: _r}]":          "p.yaml:2: routes[0].name: give a name",
		"routes: [{name: r}]":           "p.yaml:2: routes[0].source: a topic name is required",
		setting("format: avro"):         "p.yaml:5: routes[0].format: avro needs the schemas",
		setting("default: drop"):        `p.yaml:5: routes[0].default: "drop" is not known`,
		setting("max_stream_bytes: 10"): "p.yaml:5: routes[0].max_stream_bytes: use 1 KiB",
		setting("on_sink_down: ignore"): "p.yaml:5: routes[0].on_sink_down.reaction: a sink that is down cannot be ignored",
		setting("on_sink_down: {max_retries: 1, finally: Ignore}"):              `p.yaml:5: routes[0].on_sink_down.finally: "Ignore" is not known; use rollback`,
		setting("on_sink_down: {finally: rollback}"):                            "p.yaml:5: routes[0].on_sink_down.finally: is never reached without max_retries",
		setting("on_sink_down: {min_backoff: 2s, max_backoff: 1s}"):             "p.yaml:5: routes[0].on_sink_down.min_backoff: use more than zero, and at most max_backoff",
		setting("on_record_failure: {max_retries: 2}"):                          "p.yaml:5: routes[0].on_record_failure.reaction: rollback does not retry",
		setting("on_record_failure: {reaction: retry_stream, max_retries: -1}"): "p.yaml:5: routes[0].on_record_failure.max_retries: must not be negative",
		rule("all: [/a >]"): "p.yaml:6: routes[0].rules[0].all[0]: column 5",
		rule("any: []"):     "p.yaml:6: routes[0].rules[0].any: is empty",
		rule("all: [/a]"):   "p.yaml:6: routes[0].rules[0].to: give one destination",
		rule("to: {discard: true, kafka: {topic: a}}"):                                   "p.yaml:6: routes[0].rules[0].to: give one destination",
		rule("{ruleset: absent, to: {discard: true}}"):                                   `p.yaml:6: routes[0].rules[0].ruleset: there is no ruleset "absent"`,
		rule("{result_header: true, to: {discard: true}}"):                               "p.yaml:6: routes[0].rules[0].result_header: there is no result",
		rule("to: {discard: true}\n  - to: {discard: true}"):                             "p.yaml:7: routes[0].rules[1]: is never reached",
		to("topic: {expr: /t}"):                                                          inKafka + "topic: a calculated topic needs allow",
		to("topic: a, allow: [a]"):                                                       inKafka + "allow: is only for a calculated topic",
		to("topic: {expr: /t}, allow: [a b]"):                                            inKafka + `allow[0]: "a b" is neither`,
		to("topic: /t"):                                                                  inKafka + `topic: "/t" holds '/'`,
		to("topic: a, key: /id"):                                                         inKafka + `key: "/id" would be the same for every record`,
		to("topic: _penstock.control"):                                                   inKafka + "topic: _penstock.control belongs to Kafka or to Penstock",
		to("topic: r.errors"):                                                            inKafka + "topic: r.errors belongs to",
		to("topic: t") + "\nsow: [{name: t, source: s}]":                                 inKafka + "topic: t belongs to",
		to("topic: c") + "\nleases: [{topic: t, claim_topic: c}]":                        inKafka + "topic: c is a claim topic; name t",
		to("topic: a, partitioning: explicit"):                                           inKafka + "partitioning: explicit needs a partition",
		to("topic: a, partition: first"):                                                 inKafka + `partition: the partition "first" is not a whole number`,
		to("topic: a, partitioning: exclusive"):                                          inKafka + "topic: partitioning exclusive needs a lease",
		to("topic: a, partitioning: exclusive") + "\nleases: [{topic: a, scope: topic}]": inKafka + "topic: partitioning exclusive needs a lease",
		to("topic: a") + "\nsow: [{name: r, source: s}]":                                 "p.yaml:3: routes[0].name: the route needs the topic r.errors",
	} {
		_, err := f.source(minimal + text).Load(nil)
		f.expectError(err, want)
	}
}

func TestARouteThatWouldFeedItselfIsRefused(t *testing.T) {
	f := newFolder(t)
	route := func(name, source, kafka string) string {
		return "- {name: " + name + ", source: " + source + ", rules: [{to: {kafka: {" + kafka + "}}}]}\n"
	}
	for text, path := range map[string]string{
		route("r", "a", "topic: a"):                                                                         "a → a",
		route("r", "ab", "topic: {expr: /t}, allow: [x, 'a*']"):                                             "ab → a*",
		route("r", "a", "topic: b") + route("s", "b", "topic: c") + route("t", "c", "topic: a"):             "a → b → c → a",
		route("r", "r.errors", "topic: b"):                                                                  "r.errors → r.errors",
		route("r", "a", "topic: b") + route("s", "r.errors", "topic: a"):                                    "a → r.errors → a",
		route("r", "t", "topic: {expr: /t}, allow: ['*.eu']") + "sow: [{name: t, source: 'orders.*'}]":      "t → *.eu → t",
		route("r", "jobs.g.dlq", "topic: jobs") + "subscriptions: [{group: g, type: shared, source: jobs}]": "jobs.g.dlq → jobs → jobs.g.dlq",
		// These are no loops. A glob never takes in a table.
		route("r", "a", "topic: b") + route("s", "b", "topic: c") + route("t", "a", "topic: c"):      "",
		route("r", "o.sow", "topic: {expr: /t}, allow: ['o.*']") + "sow: [{name: o.sow, source: o}]": "",
	} {
		_, err := f.source(minimal + "routes:\n" + text).Load(nil)
		if path == "" {
			must(t, err)
		} else {
			f.expectError(err, "p.yaml:3: routes[0].source: the route would feed itself, by way of "+path+";")
		}
	}
}

func TestPartitionsThatWouldCompeteForALeaseAreWarnedOf(t *testing.T) {
	const text = minimal + "leases: [{topic: b}]\nroutes: [{name: r, source: a, rules: [{to: {kafka: {topic: b, partitioning: HOW}}}]}]"
	f := newFolder(t)
	for partitioning, want := range map[string]int{"Round-Robin": 1, "key": 1, "exclusive": 0} {
		if got := f.load(strings.Replace(text, "HOW", partitioning, 1)).Warnings(time.Now()); len(got) != want {
			t.Errorf("%s: %q", partitioning, got)
		}
	}
}
