package cmd

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"penstock/feature"
	"penstock/feature/cli"
)

func newCheckCommand(features []feature.Feature) *cobra.Command {
	command := &cobra.Command{
		Use:   "check",
		Short: "Validate a config, and start nothing",
		Long: `Validate a config and the files that it names, and start nothing.

With --connect it also tries every broker with the config's TLS and identity,
prints the kafka-acls commands for the rights that it lacks, asks whether the
cluster takes the proxy's topics, names the copies of closed topics that have
no ACL of their own, and says whether a changed table would lose rows. It
changes nothing in Kafka.`,
		Example: "  penstock check --config penstock.yaml --connect",
		Args:    cobra.NoArgs,
	}
	readFlags := addConfigFlags(command, features, upstreamFlag())
	connect := command.Flags().Bool("connect", false, "also try the cluster: addresses, TLS, SASL, ACLs and topics")
	command.RunE = func(command *cobra.Command, _ []string) error {
		_, settings, err := loadConfig(readFlags)
		if err != nil {
			return err
		}
		defer func() { _ = settings.Features.Close() }() // nothing has used it
		for _, warning := range settings.Warnings(time.Now()) {
			_, _ = fmt.Fprintln(command.ErrOrStderr(), "warning:", cli.Printable(warning))
		}
		summary := "it has no policies, so the proxy only forwards"
		if policy := settings.Fingerprint(); policy != "" {
			var parts []string
			for _, each := range settings.Policies() {
				if each.Summary != "" {
					parts = append(parts, each.Summary)
				}
			}
			summary = fmt.Sprintf("policy %s (%s)", policy, strings.Join(parts, ", "))
		}
		if _, err := fmt.Fprintln(command.OutOrStdout(), "The config is valid:", summary); err != nil || !*connect {
			return err
		}
		return checkCluster(command.Context(), settings, command.OutOrStdout())
	}
	return command
}
