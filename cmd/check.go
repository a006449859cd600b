package cmd

import (
	"fmt"
	"time"

	"penstock/policy/rules"

	"github.com/spf13/cobra"
)

func newCheckCommand(plugins []rules.Plugin) *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Validate a config, and start nothing",
		Long: `Validate a config and the files that it names, and start nothing.

With --connect it also tries every broker with the config's TLS and identity,
lists the ACLs that the config needs and lacks, asks whether the cluster takes
the proxy's topics, and names the copies of closed topics that have no ACL of
their own. It changes nothing in Kafka.`,
		Example: "  penstock check --config penstock.yaml --connect",
		Args:    cobra.NoArgs,
	}
	readFlags := addConfigFlags(command, plugins, upstreamFlag())
	connect := command.Flags().Bool("connect", false, "also try the cluster: addresses, TLS, SASL, ACLs and topics")
	command.RunE = func(command *cobra.Command, _ []string) error {
		_, settings, err := loadConfig(readFlags)
		if err != nil {
			return err
		}
		defer func() { _ = settings.Book().Close() }() // nothing has used it
		for _, warning := range settings.Warnings(time.Now()) {
			_, _ = fmt.Fprintln(command.ErrOrStderr(), "warning:", printable(warning))
		}
		summary := "it has no policies, so the proxy only forwards"
		if policy := settings.Fingerprint(); policy != "" {
			summary = fmt.Sprintf("policy %s (leases: %d, subscriptions: %d, tables: %d, inspections: %d, routes: %d)",
				policy, len(settings.Leases), len(settings.Subscriptions), len(settings.Tables), len(settings.Rules.Inspect), len(settings.Routes))
		}
		if _, err := fmt.Fprintln(command.OutOrStdout(), "The config is valid:", summary); err != nil || !*connect {
			return err
		}
		return checkCluster(command.Context(), settings, command.OutOrStdout())
	}
	return command
}
