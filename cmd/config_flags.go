package cmd

import (
	"strings"

	"github.com/spf13/cobra"

	"penstock/cmd/internal/config"
	"penstock/feature"
	"penstock/feature/cli"
)

// settingFlag is a flag that overrides one key of the config file.
type settingFlag struct{ name, key, usage string }

// addConfigFlags adds --config, the flags that every proxy has, and more. The
// function that it returns reads them once they are parsed.
func addConfigFlags(command *cobra.Command, features []feature.Feature, more ...settingFlag) func() (*config.Source, error) {
	flags := command.Flags()
	path := flags.StringP("config", "c", "", "YAML `file` of settings; flags override it")
	cobra.CheckErr(command.MarkFlagFilename("config", "yaml", "yml"))
	settings := append([]settingFlag{
		{"listen", "listen", "`address` that Kafka clients bootstrap from; broker N is on its port + 1 + N (127.0.0.1:19092)"},
		{"advertise", "advertise", "`host` that clients are told to connect to (the host of --listen)"},
		{"admin", "admin.listen", "`address` of the HTTP side (127.0.0.1:19080)"},
		{"log-level", "log.level", "`level`: debug, info, warn or error (info)"},
		{"log-format", "log.format", "`format`: text or json (text)"},
	}, more...)
	values := make([]*[]string, len(settings))
	for i, setting := range settings {
		values[i] = flags.StringArray(setting.name, nil, setting.usage)
	}
	return func() (*config.Source, error) {
		if flags.Changed("config") && *path == "" {
			return nil, cli.Usagef("--config is empty; name a file")
		}
		source := &config.Source{Path: *path, Features: features}
		for i, setting := range settings {
			given := *values[i]
			if len(given) == 0 {
				continue
			}
			value := given[len(given)-1]
			if setting == upstreamFlag() {
				value = strings.Join(given, ",")
			}
			source.Overrides = append(source.Overrides, config.Override{Flag: "--" + setting.name, Key: setting.key, Value: value})
		}
		return source, nil
	}
}

func upstreamFlag() settingFlag {
	return settingFlag{"upstream", "upstream.brokers", "Kafka `brokers` to bootstrap from, as HOST:PORT[,...]"}
}

// loadConfig is for a command that needs a cluster to be named.
func loadConfig(readFlags func() (*config.Source, error)) (*config.Source, *config.Config, error) {
	source, err := readFlags()
	if err != nil {
		return nil, nil, err
	}
	if source.Path == "" && len(source.Overrides) == 0 {
		return nil, nil, cli.Usagef("give --config FILE or --upstream HOST:PORT; to try Penstock with no Kafka, run 'penstock dev'")
	}
	settings, err := source.Load(nil)
	if err != nil {
		return nil, nil, cli.Usage(err)
	}
	return source, settings, nil
}

// offlineLoader reaches no broker, so a file that names none will do.
func offlineLoader(features []feature.Feature) feature.Loader {
	return func(path string) (*feature.Config, error) {
		source := &config.Source{Path: path, Features: features, Overrides: []config.Override{{Key: "upstream.brokers", Value: "none.invalid:9092"}}}
		settings, err := source.Load(nil)
		if err != nil {
			return nil, cli.Usage(err)
		}
		return &settings.Features, nil
	}
}
