package sow

import (
	"cmp"
	"os"
	"path/filepath"

	"penstock/feature"
	"penstock/internal/format"
	"penstock/internal/gate/filters"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
	"penstock/sow/internal/tableset"
)

const defaultTotalMemoryBytes = 4 << 30

// settings is the feature's part of the config file.
type settings struct {
	Tables  []define.Definition `yaml:"sow" reload:"live"`
	Limits  limits              `yaml:"sow_limits" reload:"live"`
	DataDir string              `yaml:"data_dir"`

	// hidesRows is set if a filter may keep some of a table's rows from a reader.
	hidesRows bool
}

type limits struct {
	MaxMemoryBytes int64             `yaml:"max_memory_bytes"`
	Hold           []setting.Pattern `yaml:"hold"`
}

// Validate fills in defaults and reports the first mistake.
func (s *settings) Validate(config *feature.Config) error {
	tables, err := define.Compile(s.Tables, nil)
	if err != nil {
		return setting.Under(err, "sow")
	}
	entries := feature.Find[interface{ HidesRows(topic string) bool }](config.Settings)
	for i, t := range tables {
		s.hidesRows = s.hidesRows || entries != nil && entries.HidesRows(t.Name)
		s.Tables[i] = t.Definition
		if err := t.Definition.CheckRegistry(config.SchemaRegistry != nil); err != nil {
			return setting.Under(err, "sow", i)
		}
		if t.OnDisk && s.DataDir == "" {
			return setting.Under(setting.Invalid("storage", "disk needs a folder; add one at the top of the file, such as data_dir: /var/lib/penstock"), "sow", i)
		}
	}
	if s.DataDir != "" && !filepath.IsAbs(s.DataDir) {
		s.DataDir = filepath.Join(config.Folder, s.DataDir)
	}
	if info, err := os.Stat(s.DataDir); err == nil && !info.IsDir() {
		return setting.Invalid("data_dir", "%s is a file; name a folder, which is made if it is missing", s.DataDir)
	}
	for _, pattern := range s.Limits.Hold {
		if err := setting.CheckTopicPattern("hold", pattern); err != nil {
			return setting.Under(err, "sow_limits")
		}
	}
	if s.Limits.MaxMemoryBytes = cmp.Or(s.Limits.MaxMemoryBytes, defaultTotalMemoryBytes); s.Limits.MaxMemoryBytes < 0 {
		return setting.Under(setting.Invalid("max_memory_bytes", "must be more than zero"), "sow_limits")
	}
	return nil
}

// FilterTables tells a filter that runs outside a proxy how the tables are read.
func (s *settings) FilterTables(registry *format.Registry) map[string]filters.Table {
	tables, _ := define.Compile(s.Tables, nil) // the config is valid
	byName := map[string]filters.Table{}
	for _, t := range tables {
		byName[t.Name] = tableset.FilterTable(t, registry)
	}
	return byName
}
