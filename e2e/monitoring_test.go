//go:build deploy && linux

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
	"penstock/e2e/internal/ports"
	"penstock/internal/testkit/pki"
)

const (
	alertsFile    = "../deploy/monitoring/alerts.yaml"
	dashboardFile = "../deploy/monitoring/dashboard.json"
)

// prometheusServer is a real one, which scrapes every second and evaluates the alerts.
type prometheusServer string

func startPrometheus(t *testing.T, s *harness.Scenario, targets ...string) prometheusServer {
	rules, err := filepath.Abs(alertsFile)
	harness.Must(t, err)
	address := ports.Addr(s.Ports())
	s.Spawn(exec.Command(s.Installed("package/usr/bin/prometheus", "prometheus"), "--web.listen-address", address, "--storage.tsdb.path", t.TempDir(),
		"--config.file", yamlFile(t, fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: penstock, static_configs: [{targets: [%s]}]}]`, rules, strings.Join(targets, ", ")))))
	return prometheusServer("http://" + address + "/api/v1/")
}

func (p prometheusServer) get(path string) (gjson.Result, error) {
	reply, err := http.Get(string(p) + path)
	if err != nil {
		return gjson.Result{}, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, body)
	}
	return gjson.GetBytes(body, "data"), err
}

// hasData is nil if the query gives a series that has a number and all the labels.
func (p prometheusServer) hasData(query string, labels ...string) error {
	data, err := p.get("query?query=" + url.QueryEscape(query))
	if err == nil && !slices.ContainsFunc(data.Get("result").Array(), func(series gjson.Result) bool {
		return series.Get("value.1").Str != "NaN" && !slices.ContainsFunc(labels, func(label string) bool { return !series.Get("metric." + label).Exists() })
	}) {
		err = fmt.Errorf("%s gives no number with the labels %v: %s", query, labels, data.Get("result"))
	}
	return err
}

// hasSelectors is nil if each selector in the query matches a series that has every label that the query groups by or the text shows.
func (p prometheusServer) hasSelectors(query, text string) error {
	labels := labelsIn(text)
	for _, grouping := range regexp.MustCompile(`by \((.*?)\)`).FindAllStringSubmatch(query, -1) {
		labels = append(labels, strings.Split(grouping[1], ", ")...)
	}
	var missing []error
	for _, selector := range regexp.MustCompile(`\b(penstock_\w+|process_\w+|up)\b(\{.*?\})?`).FindAllString(query, -1) {
		missing = append(missing, p.hasData(selector, labels...))
	}
	return errors.Join(missing...)
}

// labelsIn gives the labels that a legend or a summary shows.
func labelsIn(text string) (labels []string) {
	for _, use := range regexp.MustCompile(`(?:\{\{|\$labels\.)(\w+)`).FindAllStringSubmatch(text, -1) {
		labels = append(labels, use[1])
	}
	return labels
}

func alertRules(t *testing.T) []gjson.Result {
	return readManifests(t, alertsFile)[0].Get("groups.#.rules|@flatten").Array()
}

func TestDeployAlertsAndTheDashboardWorkInPrometheus(t *testing.T) {
	s := suite.Begin(t)
	sample := startSampleWithTraffic(s)
	// The sample has no certificate, so its expiry comes from a second proxy, which has no policies.
	pair := pki.NewAuthority(t).Until(time.Now().AddDate(0, 1, 0)).Issue(t, "proxy")
	plain := s.StartProxy(fmt.Sprintf("tls: {cert: %q, key: %q}", pair.Cert, pair.Key))
	prometheus := startPrometheus(t, s, sample.AdminAddr, plain.AdminAddr)

	text, err := os.ReadFile(dashboardFile)
	harness.Must(t, err)
	dashboard := gjson.ParseBytes(text)
	variable := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(dashboard.Get(`templating.list.#(name=="instance").query`).Str)
	asGrafana := strings.NewReplacer("$instance", sample.AdminAddr, "$__rate_interval", "5m").Replace
	s.Eventually("the first scrape", func() error { return prometheus.hasData(asGrafana(variable[1] + `{` + variable[2] + `="$instance"}`)) })
	// Steady traffic submits nothing to the control log and closes no connection. A new holder of a lease does both.
	writer := s.Franz(sample.Conn(), kgo.AllowAutoTopicCreation())
	put(t, s, writer, "ledger", 0, "an entry")
	writer.Close()
	targets := dashboard.Get("panels.#.targets|@flatten").Array()
	s.Eventually("data in every panel", func() (err error) {
		for _, target := range targets {
			query, legend := asGrafana(target.Get("expr").Str), target.Get("legendFormat").Str
			err = errors.Join(err, prometheus.hasData(query, labelsIn(legend)...), prometheus.hasSelectors(query, legend))
		}
		return err
	})
	rules := alertRules(t)
	s.Eventually("a series for every selector in an alert", func() (err error) {
		for _, rule := range rules {
			err = errors.Join(err, prometheus.hasSelectors(rule.Get("expr").Str, rule.Get("annotations.summary").Str))
		}
		return err
	})

	// The sample's route is sent payments that no rule takes, on purpose. Nothing else may have been even pending.
	s.Eventually("the route's alert", func() error {
		return prometheus.hasData(`ALERTS{alertname="PenstockRouteLosingRecords", alertstate="firing", fate="rolled_back"}`)
	})
	// A scrape may time out on a busy machine, and the first comes after the first evaluation.
	others, err := prometheus.get("query?query=" + url.QueryEscape(`max_over_time(ALERTS{alertname!~"PenstockDown|PenstockAbsent", fate!="rolled_back"}[1h])`))
	if err != nil || len(others.Get("result").Array()) > 0 {
		t.Errorf("healthy proxies raise %s (%v)", others, err)
	}
	s.Eventually("both proxies to count as up", func() error {
		return prometheus.hasData(`absent(ALERTS{alertname=~"PenstockDown|PenstockAbsent"})`)
	})

	plain.WriteConfig("leases: a mistake")
	sample.Kill()
	for alert, instance := range map[string]string{"PenstockConfigStale": plain.AdminAddr, "PenstockDown": sample.AdminAddr} {
		s.Eventually(alert, func() error {
			return prometheus.hasData(fmt.Sprintf(`ALERTS{alertname=%q, instance=%q}`, alert, instance))
		})
	}
	state, err := prometheus.get("rules")
	if healthy := state.Get(`groups.0.rules.#(health=="ok")#`).Array(); len(healthy) != len(rules) || len(targets) == 0 {
		t.Errorf("%d of %d rules were evaluated (%v): %s", len(healthy), len(rules), err, state)
	}
}

func TestDeployEachAlertFiresOnItsFaultAndNotBefore(t *testing.T) {
	s := suite.Begin(t)
	// Each series has a value for each minute. It is healthy for 20, and then has the fault, which one alert must report after the stated wait.
	const (
		drops, rises  = "1x19 0x120", "0x19 1x120"
		once, repeats = rises, "0x19 1+1x120"
		fills         = "80x19 81x120"
	)
	faults := map[string]struct {
		series, values string
		wait           int
		limit          string // a series that stays at 100
	}{
		"Down":                        {series: `up{job="penstock"}`, values: drops, wait: 2},
		"Absent":                      {series: `up{job="penstock"}`, values: "1x19 stale", wait: 5},
		"NotReady":                    {series: `penstock_ready`, values: drops, wait: 2},
		"ConfigStale":                 {series: `penstock_config_stale`, values: rises, wait: 10},
		"PoliciesDiffer":              {series: `penstock_control_policies_differ`, values: rises, wait: 10},
		"ControlTopicMisconfigured":   {series: `penstock_control_misconfigured`, values: rises, wait: 2},
		"TopicsUnderReplicated":       {series: `penstock_under_replicated_topics`, values: rises, wait: 15},
		"CertificateExpiring":         {series: `penstock_certificate_expiry_timestamp_seconds`, values: fmt.Sprint(7*24*3600+19*60, "x140"), wait: 60},
		"NearConnectionLimit":         {series: `penstock_connections`, limit: `penstock_connections_limit`, values: fills, wait: 10},
		"NearDescriptorLimit":         {series: `process_open_fds{job="penstock"}`, limit: `process_max_fds{job="penstock"}`, values: fills, wait: 10},
		"SheddingConnections":         {series: `penstock_connections_closed_total{reason="max_connections"}`, values: repeats, wait: 10},
		"BrokerUnreachable":           {series: `penstock_connections_closed_total{reason="broker_unreachable"}`, values: repeats, wait: 15},
		"LoginsFailing":               {series: `penstock_logins_total{result="failed"}`, values: repeats, wait: 15},
		"LoginRenewalsFailing":        {series: `penstock_login_renewals_total{result="refused"}`, values: repeats, wait: 20},
		"Panic":                       {series: `penstock_connections_closed_total{reason="panic"}`, values: once},
		"JobFailing":                  {series: `penstock_job_failures_total`, values: repeats, wait: 15},
		"JobSkippedRecords":           {series: `penstock_job_skipped_offsets_total`, values: once},
		"RetentionThreatensGroup":     {series: `penstock_group_retention_warnings`, values: rises, wait: 5},
		"RouteSinkDown":               {series: `penstock_route_failures_total{kind="sink"}`, values: repeats, wait: 10},
		"RouteLosingRecords":          {series: `penstock_route_unrouted_records_total{fate="ignored"}`, values: once},
		"RouteSkippedRecords":         {series: `penstock_route_skipped_offsets_total`, values: once},
		"RouteBehind":                 {series: `penstock_route_lag`, values: "100000x19 100001x120", wait: 15},
		"TableUnavailable":            {series: `penstock_sow_state{state="stopped"}`, values: rises, wait: 5},
		"TablesNearSharedMemoryLimit": {series: `penstock_sow_total_memory_bytes`, limit: `penstock_sow_total_memory_limit_bytes`, values: fills, wait: 10},
		"TableNearMemoryLimit":        {series: `penstock_sow_memory_bytes`, limit: `penstock_sow_memory_limit_bytes`, values: fills, wait: 10},
	}
	rules, err := filepath.Abs(alertsFile)
	harness.Must(t, err)
	script := fmt.Sprintf("rule_files: [%q]\ntests:\n", rules)
	for _, rule := range alertRules(t) {
		name := rule.Get("alert").Str
		fault, found := faults[strings.TrimPrefix(name, "Penstock")]
		if !found {
			t.Fatalf("%s has no test", name)
		}
		script += fmt.Sprintf(`
- interval: 1m
  input_series: [{series: %q, values: %q}, {series: %q, values: 100x140}, {series: 'up{job="other"}', values: 0x140}]
  promql_expr_test:
  - {expr: 'ALERTS{alertname="%[4]s", alertstate="firing"}', eval_time: %dm, exp_samples: []}
  - {expr: 'count(ALERTS{alertname="%[4]s", alertstate="firing"})', eval_time: %[6]dm, exp_samples: [{value: 1}]}`,
			fault.series, fault.values, cmp.Or(fault.limit, "unused"), name, 19+fault.wait, 20+fault.wait)
	}
	promtool := exec.Command(s.Installed("package/usr/bin/promtool", "prometheus"), "test", "rules", yamlFile(t, script))
	expectOutcome(t, s.Spawn(promtool).Wait(), 0, "SUCCESS", "")
}
