package cmd

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"penstock/cmd/internal/service"
	"penstock/feature"
	"penstock/feature/cli"
)

func newServeCommand(features []feature.Feature) *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy in front of a Kafka cluster",
		Long: `Run the proxy in front of a Kafka cluster.

It reloads on SIGHUP, and when the config file or a file that it names changes.
It drains on SIGTERM or SIGINT; a second signal ends it at once.`,
		Example: `  penstock serve --upstream kafka-0:9092,kafka-1:9092
  penstock serve --config penstock.yaml`,
		Args: cobra.NoArgs,
	}
	readFlags := addConfigFlags(command, features, upstreamFlag())
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, release := cli.UntilInterrupted(command)
		defer release()
		hangups, stop := catchHangups()
		defer stop()
		source, settings, err := loadConfig(readFlags)
		if err != nil {
			return err
		}
		running, err := service.Start(source, settings, service.Options{Log: command.ErrOrStderr(), Version: version()})
		if err != nil {
			return err
		}
		return running.Run(ctx, hangups)
	}
	return command
}

// catchHangups keeps SIGHUP from ending the process, and reports it instead.
func catchHangups() (hangups <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals, func() { signal.Stop(signals) }
}
