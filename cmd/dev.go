package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"penstock/cmd/internal/config"
	"penstock/cmd/internal/sandbox"
	"penstock/cmd/internal/service"
	"penstock/feature"
	"penstock/feature/cli"
	"penstock/internal/setting"
)

const (
	readinessInterval = 20 * time.Millisecond
	// demoLeaveTimeout bounds the wait for the sample's clients to leave.
	demoLeaveTimeout = 3 * time.Second
)

func newDevCommand(features []feature.Feature) *cobra.Command {
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run an embedded Kafka cluster with a proxy in front",
		Long: `Run an embedded three-broker Kafka cluster with a proxy in front.

With no --config it runs a sample of every feature, and prints commands to try.
With one, the embedded cluster takes the place of upstream.brokers.`,
		Args: cobra.NoArgs,
	}
	readFlags := addConfigFlags(command, features)
	dataDir := command.Flags().String("data-dir", "", "`folder` that keeps the cluster's data between runs; in memory if not given")
	traffic := command.Flags().Bool("traffic", false, "run producers and consumers on the sample for an hour, to give the console something to show")
	command.RunE = func(command *cobra.Command, _ []string) error {
		source, err := readFlags()
		if err != nil {
			return err
		}
		if *traffic && source.Path != "" {
			return cli.Usage(errors.New("--traffic feeds the sample's topics and groups, so it cannot go with --config"))
		}
		return runDev(command, source, *dataDir, *traffic)
	}
	return command
}

func runDev(command *cobra.Command, source *config.Source, dataDir string, traffic bool) error {
	ctx, release := cli.UntilInterrupted(command)
	defer release()
	hangups, stop := catchHangups()
	defer stop()
	broker, err := sandbox.StartBroker(dataDir)
	if err != nil {
		return err
	}
	defer broker.Close()

	sample := source.Path == ""
	if sample {
		source.Text = []byte(sandbox.SampleConfig)
	}
	source.Overrides = append(source.Overrides, config.Override{Flag: "dev", Key: "upstream.brokers", Value: strings.Join(broker.Addrs(), ",")})
	settings, err := source.Load(fitsEmbeddedCluster)
	if err != nil {
		return cli.Usage(err)
	}
	if sample {
		if err := broker.Seed(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	running, err := service.Start(source, settings, service.Options{Log: command.ErrOrStderr(), Version: version()})
	if err != nil {
		return err
	}

	// The proxy outlives the sample's clients, so that they can leave their group.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	context.AfterFunc(ctx, func() { time.AfterFunc(demoLeaveTimeout, stopServing) })
	go func() {
		defer stopServing()
		if !awaitReady(ctx, running) {
			return
		}
		out := command.OutOrStdout()
		_, _ = fmt.Fprintf(out, "\nPenstock is ready. Kafka clients: %s  HTTP: %s  Stop it with Ctrl-C.\n", running.KafkaAddr(), running.AdminAddr())
		if sample {
			showSample(ctx, running, out, traffic)
		}
		<-ctx.Done()
	}()
	return running.Run(serving, hangups)
}

func fitsEmbeddedCluster(settings *config.Config) error {
	upstream := settings.Upstream
	if upstream.Credentials.TLS != nil || upstream.Credentials.HasIdentity() || len(upstream.Nodes) > 0 {
		return setting.Invalid("upstream", "the embedded cluster has its own addresses, and no TLS or SASL; remove this section, or use 'penstock serve'")
	}
	return nil
}

func awaitReady(ctx context.Context, running *service.Service) bool {
	for running.Ready() != nil {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(readinessInterval):
		}
	}
	return true
}

func showSample(ctx context.Context, running *service.Service, out io.Writer, traffic bool) {
	server, flags := "http://"+running.AdminAddr(), ""
	if server != cli.DefaultServer {
		flags = " --server " + shellWord(server)
	}
	var printing sync.Mutex
	tell := func(text string) {
		printing.Lock()
		defer printing.Unlock()
		_, _ = fmt.Fprintln(out, text)
	}
	tell(sandbox.Suggestions(shellWord(os.Args[0]), flags, shellWord(running.KafkaAddr()), shellWord(server)))
	var feeding sync.WaitGroup
	defer feeding.Wait()
	if traffic {
		feeding.Go(func() {
			if err := sandbox.Feed(ctx, running.KafkaAddr()); err != nil {
				tell("The traffic did not start: " + err.Error())
			} else if ctx.Err() == nil {
				tell("The traffic has stopped after its hour. The proxy runs on.")
			}
		})
	}
	if err := sandbox.Demonstrate(ctx, running.KafkaAddr(), tell); err != nil {
		tell("The sample's clients did not start: " + err.Error())
	}
}

// shellWord quotes text, if need be, so that a shell reads it as one word.
func shellWord(text string) string {
	if regexp.MustCompile(`^[\w./:-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
