package sow

import (
	"github.com/prometheus/client_golang/prometheus"

	"penstock/sow/internal/indexer"
	"penstock/sow/internal/tableset"
)

// metrics reads the tables' gauges when they are scraped, so that a table that
// is removed leaves no series behind.
type metrics struct {
	tables                          *tableset.Set
	state, rows, bytes, limit, disk *prometheus.Desc
}

func registerMetrics(registry prometheus.Registerer, tables *tableset.Set) {
	total := func(name, help string, bytes func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(bytes()) })
	}
	byTable := []string{"table"}
	registry.MustRegister(
		metrics{
			tables: tables,
			state:  prometheus.NewDesc("penstock_sow_state", "1 for the state that a table is in.", []string{"table", "state"}, nil),
			rows:   prometheus.NewDesc("penstock_sow_rows", "Rows in a table's index.", byTable, nil),
			bytes:  prometheus.NewDesc("penstock_sow_memory_bytes", "Memory that a table's rows take.", byTable, nil),
			limit:  prometheus.NewDesc("penstock_sow_memory_limit_bytes", "The memory at which a table stops.", byTable, nil),
			disk:   prometheus.NewDesc("penstock_sow_disk_bytes", "The files of a table's rows and indexes.", byTable, nil),
		},
		total("penstock_sow_total_memory_bytes", "Memory that all tables and their maintainers take.", tables.Budget.Used),
		total("penstock_sow_total_memory_limit_bytes", "The memory at which a table that grows stops.", tables.Budget.Limit),
	)
}

func (m metrics) Describe(out chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{m.state, m.rows, m.bytes, m.limit, m.disk} {
		out <- description
	}
}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	for _, status := range m.tables.List() {
		for _, state := range []indexer.State{indexer.Loading, indexer.Ready, indexer.Blocked, indexer.Stopped, tableset.NotHeld} {
			var value int64
			if string(state) == status.State {
				value = 1
			}
			gauge(m.state, value, status.Name, string(state))
		}
		gauge(m.rows, int64(status.Rows), status.Name)
		gauge(m.bytes, status.MemoryBytes, status.Name)
		gauge(m.limit, status.MaxMemoryBytes, status.Name)
		gauge(m.disk, status.DiskBytes, status.Name)
	}
}
