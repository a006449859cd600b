package cmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"penstock/bench"
	"penstock/feature/cli"
	"penstock/internal/credential"
	"penstock/internal/setting"
)

const benchExamples = `  penstock bench --brokers 127.0.0.1:19092 --create-topic --connections 4
  penstock bench --brokers 127.0.0.1:19092 --rate 2000 --duration 1m --output json
  penstock bench --brokers 127.0.0.1:19092 --mode fetch --requests 1000`

type benchOptions struct {
	config bench.Config
	output string
	quiet  bool

	useTLS   bool
	tls      credential.BrokerTLS
	sasl     credential.SASL
	kerberos credential.Kerberos
}

func newBenchCommand() *cobra.Command {
	var o benchOptions
	command := &cobra.Command{
		Use:   "bench --brokers HOST:PORT",
		Short: "Generate load on any Kafka address, and report throughput and latency",
		Long: "Generate load on any Kafka address, and report throughput and latency.\n\n" +
			"Each connection works on one partition, at its leader. Produced records hold random bytes, and stay in the topic.\n" +
			"Nothing is retried: a refused request is counted under its error, and makes the exit status 1.",
		Example: benchExamples,
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	o.addLoadFlags(command.Flags())
	o.addSecurityFlags(command.Flags())
	command.Flags().SortFlags = false
	return command
}

func (o *benchOptions) addLoadFlags(flags *pflag.FlagSet) {
	c := &o.config
	flags.StringSliceVar(&c.Brokers, "brokers", nil, "bootstrap `addresses`, with commas between them")
	flags.StringVar(&c.Topic, "topic", "penstock-bench", "the topic's `name`")
	flags.BoolVar(&c.CreateTopic, "create-topic", false, "create the topic if it is missing, with a partition for each connection")
	flags.StringVar((*string)(&c.Mode), "mode", string(bench.Produce), "produce or fetch")
	flags.IntVar(&c.Connections, "connections", 1, "connections, spread over the partitions")
	flags.IntVar(&c.InFlight, "in-flight", 0, "requests in flight on each connection (default 5, or 1 to fetch)")
	flags.IntVar(&c.Rate, "rate", 0, "requests a second, over all connections (default flat out)")
	flags.DurationVar(&c.Duration, "duration", 0, "stop after this long (default 10s, unless --requests is given)")
	flags.Int64Var(&c.Requests, "requests", 0, "stop after this many requests")
	flags.DurationVar(&c.Warmup, "warmup", 0, "load for this long before measuring")
	flags.IntVar(&c.RecordBytes, "record-size", 200, "`bytes` in each produced value")
	flags.IntVar(&c.Records, "records", 1, "records in each Produce request")
	flags.IntVar(&c.Acks, "acks", -1, "1 for the leader, or -1 for all replicas")
	flags.BoolVar(&c.Idempotent, "idempotent", false, "give each connection a producer id (default true, unless --acks is 1)")
	flags.IntVar(&c.FetchBytes, "fetch-size", 1<<20, "`bytes` to ask for in each Fetch request")
	flags.DurationVar(&c.Timeout, "timeout", 30*time.Second, "fail if a broker makes no progress for this long")
	flags.BoolVar(&c.BootstrapOnly, "bootstrap-only", false, "ignore advertised addresses, as for a TCP relay in front of one broker")
	flags.StringVarP(&o.output, "output", "o", string(cli.FormatTable), "`format`: table or json")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "show no progress")
}

func (o *benchOptions) addSecurityFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.useTLS, "tls", false, "use TLS; every other --tls flag implies this")
	flags.StringVar(&o.tls.CA, "tls-ca", "", "PEM `file` of the brokers' authority (default the system's)")
	flags.StringVar(&o.tls.Cert, "tls-cert", "", "PEM `file` of a client certificate")
	flags.StringVar((*string)(&o.tls.Key), "tls-key", "", "PEM `file` of its key")
	flags.StringVar(&o.tls.ServerName, "tls-server-name", "", "the `name` to expect in every broker's certificate")
	flags.BoolVar(&o.tls.InsecureSkipVerify, "tls-insecure-skip-verify", false, "accept any certificate")
	flags.StringVar(&o.sasl.Mechanism, "sasl-mechanism", "", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI")
	flags.StringVar(&o.sasl.Username, "sasl-username", "", "the user's `name`")
	flags.StringVar(&o.sasl.PasswordFile, "sasl-password-file", "", "`file` with the password (or $PENSTOCK_SASL_PASSWORD)")
	flags.StringVar(&o.sasl.TokenFile, "sasl-token-file", "", "`file` with an OAUTHBEARER token")
	flags.StringVar(&o.sasl.Signer, "sasl-signer", "", "aws, to make OAUTHBEARER tokens for MSK with IAM")
	flags.StringVar(&o.sasl.AWS.Role, "sasl-role", "", "the `ARN` of an IAM role to assume")
	flags.StringVar(&o.sasl.AWS.SessionName, "sasl-session-name", "", "the `name` of the role's session (default penstock)")
	flags.StringVar(&o.sasl.AWS.ExternalID, "sasl-external-id", "", "the external `id` that the role asks for")
	flags.StringVar(&o.sasl.AWS.Profile, "sasl-profile", "", "the `name` of an AWS profile (default AWS's own chain)")
	flags.StringVar(&o.sasl.AWS.Region, "sasl-region", "", "the AWS `region`, if the brokers' names have none (or $AWS_REGION)")
	flags.StringVar(&o.kerberos.Principal, "sasl-kerberos-principal", "", "the `name` to log in as with GSSAPI")
	flags.StringVar(&o.kerberos.Keytab, "sasl-kerberos-keytab", "", "`file` with its keys")
	flags.StringVar(&o.kerberos.PasswordFile, "sasl-kerberos-password-file", "", "`file` with its password (or $PENSTOCK_SASL_PASSWORD)")
	flags.StringVar(&o.kerberos.Krb5Conf, "sasl-kerberos-krb5-conf", "", "Kerberos's config `file` (default $KRB5_CONFIG, or /etc/krb5.conf)")
	flags.StringVar(&o.kerberos.ServiceName, "sasl-kerberos-service-name", "", "the first `part` of the brokers' principal (default kafka)")
	flags.StringVar(&o.kerberos.ServiceHost, "sasl-kerberos-service-host", "", "the `host` in the brokers' principal, if all share one")
}

func (o *benchOptions) run(command *cobra.Command) error {
	format := cli.OutputFormat(o.output)
	o.fillDefaults(command.Flags())
	if err := errors.Join(setting.Choose("--output", &format, cli.FormatTable, cli.FormatJSON), o.config.Validate(), o.loadSecurity()); err != nil {
		return cli.Usage(err)
	}
	if !o.quiet {
		o.config.Progress = func(soFar bench.Result) { _, _ = fmt.Fprintln(command.ErrOrStderr(), soFar.Line()) }
	}
	ctx, release := cli.UntilInterrupted(command)
	defer release()
	result, err := bench.Run(ctx, o.config)
	if errors.Is(err, context.Canceled) || result == nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	switch {
	case result == nil:
		return err
	case format == cli.FormatJSON:
		encoder := json.NewEncoder(command.OutOrStdout())
		encoder.SetIndent("", "  ")
		return errors.Join(err, encoder.Encode(result))
	}
	return errors.Join(err, result.WriteTable(command.OutOrStdout()))
}

// fillDefaults sets the defaults that depend on other flags.
func (o *benchOptions) fillDefaults(flags *pflag.FlagSet) {
	c := &o.config
	if !flags.Changed("in-flight") {
		c.InFlight = 5
		if c.Mode == bench.Fetch {
			c.InFlight = 1
		}
	}
	if !flags.Changed("duration") && !flags.Changed("requests") {
		c.Duration = 10 * time.Second
	}
	if !flags.Changed("idempotent") {
		c.Idempotent = c.Acks == -1
	}
}

func (o *benchOptions) loadSecurity() error {
	var upstream credential.Upstream
	if o.useTLS || o.tls != (credential.BrokerTLS{}) {
		upstream.TLS = &o.tls
	}
	password := setting.Secret(os.Getenv("PENSTOCK_SASL_PASSWORD"))
	if o.sasl.Username != "" && o.sasl.PasswordFile == "" {
		o.sasl.Password = password
	}
	if o.kerberos != (credential.Kerberos{}) {
		o.sasl.Kerberos = &o.kerberos
		if o.kerberos.Keytab == "" && o.kerberos.PasswordFile == "" {
			o.kerberos.Password = password
		}
	}
	if !reflect.ValueOf(o.sasl).IsZero() {
		upstream.Identity.SASL = &o.sasl
	}
	err := upstream.Load(setting.ReadFile)
	if err == nil {
		err = upstream.BindIAM(o.config.Brokers)
	}
	if mistake, ok := errors.AsType[*setting.Error](err); ok {
		return fmt.Errorf("%s: %s", flagFor(mistake.Path), mistake.Problem)
	}
	o.config.TLS, o.config.SASL = upstream.OwnTLS(), upstream.Identity.SASL.Login()
	return err
}

// flagFor turns a config key, such as identity.sasl.token_file, into the flag that stands for it.
func flagFor(path []any) string {
	path = slices.DeleteFunc(path, func(step any) bool { return step == "identity" })
	flag := "-"
	for _, step := range path {
		flag += "-" + strings.ReplaceAll(fmt.Sprint(step), "_", "-")
	}
	if flag == "--sasl-password" {
		flag += "-file or $PENSTOCK_SASL_PASSWORD"
	}
	return flag
}
