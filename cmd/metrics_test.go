package cmd

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v4"

	"penstock/cmd/internal/config"
	"penstock/cmd/internal/sandbox"
	"penstock/cmd/internal/service"
)

// exported is what a proxy with every feature offers to a scrape.
type exported struct {
	labels  map[string][]string // by metric, of those that have no series yet too
	series  map[string]bool     // as metric/label=value
	present map[string]bool     // the metrics that have a series
}

// startSample runs a proxy with every feature until the test ends.
func startSample(t *testing.T) *service.Service {
	s, _, stop := start(t, &config.Source{Features: builtIn(t), Text: []byte(sandbox.SampleConfig)})
	t.Cleanup(func() { must(t, stop()) })
	return s
}

func exportedMetrics(t *testing.T) exported {
	s := startSample(t)
	all := exported{labels: map[string][]string{"up": nil}, series: map[string]bool{}, present: map[string]bool{}}
	descriptions := make(chan *prometheus.Desc)
	go func() {
		s.Metrics().Describe(descriptions)
		close(descriptions)
	}()
	for description := range descriptions {
		parts := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*?)\}`).FindStringSubmatch(description.String())
		all.labels[parts[1]] = strings.Split(parts[2], ",")
	}
	families, err := s.Metrics().Gather()
	must(t, err)
	for _, family := range families {
		all.present[family.GetName()] = true
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				all.series[family.GetName()+"/"+label.GetName()+"="+label.GetValue()] = true
			}
		}
	}
	return all
}

func readProjectFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile("../" + path)
	must(t, err)
	return content
}

// alertQueries returns each alert's PromQL expression, followed by the text that uses its labels.
func alertQueries(t *testing.T) (all []string) {
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	must(t, yaml.Unmarshal(readProjectFile(t, "deploy/monitoring/alerts.yaml"), &alerts))
	for _, rule := range alerts.Groups[0].Rules {
		all = append(all, rule.Expr+" "+rule.Annotations.Summary)
	}
	return all
}

// queries is alertQueries with the dashboard's too.
func queries(t *testing.T) []string {
	all := alertQueries(t)
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal(readProjectFile(t, "deploy/monitoring/dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, target.Expr+" "+target.LegendFormat)
		}
	}
	return all
}

func TestAlertsAndTheDashboardUseOnlyWhatIsExported(t *testing.T) {
	metrics := exportedMetrics(t)
	for _, query := range queries(t) {
		names := regexp.MustCompile(`\b(penstock_\w+|process_\w+|up)\b`).FindAllString(query, -1)
		if len(names) == 0 {
			t.Fatalf("%s: names no metric", query)
		}
		for _, name := range names {
			name = strings.TrimSuffix(name, "_bucket")
			labels, known := metrics.labels[name]
			if !known {
				t.Errorf("%s: %s is not exported", query, name)
			}
			for _, use := range regexp.MustCompile(`(?:by \(|\{\{|\$labels\.)(\w+)`).FindAllStringSubmatch(query, -1) {
				if !slices.Contains(append(labels, "instance", "le"), use[1]) {
					t.Errorf("%s: %s has no label %s", query, name, use[1])
				}
			}
			for _, match := range regexp.MustCompile(`(\w+)=~?"([\w|]+)"`).FindAllStringSubmatch(query, -1) {
				for value := range strings.SplitSeq(match[2], "|") {
					if match[1] != "job" && !metrics.series[name+"/"+match[1]+"="+value] {
						t.Errorf("%s: %s has no series with %s=%q", query, name, match[1], value)
					}
				}
			}
		}
	}
}

// Prometheus sees no rise in a series that begins at 1, so an alert would miss the first loss.
func TestEveryCounterInAnAlertIsThereBeforeItsFirstEvent(t *testing.T) {
	metrics := exportedMetrics(t)
	for _, query := range alertQueries(t) {
		for _, use := range regexp.MustCompile(`(?:rate|increase)\((\w+)(?:\{(\w+)=~?"([\w|]+)")?`).FindAllStringSubmatch(query, -1) {
			if !metrics.present[use[1]] {
				t.Errorf("%s has no series until its first event", use[1])
			}
			for value := range strings.FieldsFuncSeq(use[3], func(r rune) bool { return r == '|' }) {
				if !metrics.series[use[1]+"/"+use[2]+"="+value] {
					t.Errorf("%s has no series with %s=%q until its first event", use[1], use[2], value)
				}
			}
		}
	}
}

func TestTheDocsNameEveryMetricAndNoOther(t *testing.T) {
	metrics := exportedMetrics(t)
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	documented := map[string]bool{}
	for _, page := range pages {
		text := readProjectFile(t, "docs/"+filepath.Base(page))
		for _, name := range regexp.MustCompile(`\bpenstock_[a-z0-9_]+[a-z]\b`).FindAllString(string(text), -1) {
			documented[name] = true
			if _, known := metrics.labels[name]; !known {
				t.Errorf("%s names %s, which is not exported", filepath.Base(page), name)
			}
		}
	}
	for name := range metrics.labels {
		if strings.HasPrefix(name, "penstock_") && !documented[name] {
			t.Errorf("no page under docs/ names %s", name)
		}
	}
	page := string(readProjectFile(t, "docs/metrics.md"))
	for series := range metrics.series {
		if reason, found := strings.CutPrefix(series, "penstock_connections_closed_total/reason="); found && !strings.Contains(page, "`"+reason+"`") {
			t.Errorf("docs/metrics.md lacks the close reason %s", reason)
		}
	}
}
