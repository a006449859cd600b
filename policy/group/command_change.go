package group

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"penstock/feature/cli"
	"penstock/internal/groups"
)

// flagFields turns the flags that the user set into fields of the same names.
func flagFields(command *cobra.Command, names ...string) map[string]any {
	fields := map[string]any{}
	for _, name := range names {
		flag := command.Flag(name)
		if !flag.Changed {
			continue
		}
		key := strings.ReplaceAll(name, "-", "_")
		if fields[key] = flag.Value.String(); flag.Value.Type() != "string" && flag.Value.Type() != "duration" {
			fields[key] = json.RawMessage(flag.Value.String()) // a number, a list of them, or true
		}
	}
	return fields
}

func newGroupsCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create GROUP", Short: "Create a group, or give one a subscription type on every proxy", Args: cli.Names(1),
		Example: "  penstock groups create billing --type failover\n  penstock groups create mailers --type shared --source jobs --max-retries 3",
	}
	flags := command.Flags()
	flags.String("type", "", "exclusive, failover, shared or key_shared; a plain group if not given")
	flags.String("source", "", "the `topic` that a queue takes its records from")
	flags.String("queue-topic", "", "the `topic` that a queue's members subscribe to; SOURCE.GROUP if not given")
	flags.String("start", "", "latest or earliest: where a new queue begins")
	flags.Int("lanes", 0, "the most members that get work")
	flags.Int("max-in-flight", 0, "the most unacknowledged records for one member")
	flags.Int("max-retries", 0, "how often a record is tried again before it is a dead letter")
	flags.Duration("ack-timeout", 0, "how long a consumer may stay silent")
	flags.Duration("backoff", 0, "the wait before the first retry, which then doubles")
	flags.Duration("max-backoff", 0, "the longest wait before a retry")
	var settings []string
	flags.VisitAll(func(flag *pflag.Flag) { settings = append(settings, flag.Name) })
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printGroup(ctx, remote, http.MethodPut, groupPath(args[0]), flagFields(command, settings...))
	})
}

func newGroupsDeleteCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete GROUP", Short: "Delete a group that has no members, with its offsets and a queue's own topics", Args: cli.Names(1)}
	command.Flags().Bool("discard", false, "go on although a queue has unfinished records or dead letters")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return cli.PrintAnswer(ctx, remote, http.MethodDelete, groupPath(args[0]), cli.GivenFlags(command, "discard"), cli.NameView("deleted"), cli.DecodeItem[map[string]string])
	})
}

// addTargetFlags gives a command a flag for each strategy, as Kafka's own tool has.
// The function that it returns adds the chosen one to a request.
func addTargetFlags(command *cobra.Command, required bool) func(fields map[string]any) map[string]any {
	flags := command.Flags()
	flags.Bool("to-earliest", false, "the oldest record that Kafka has")
	flags.Bool("to-latest", false, "the end of the log")
	flags.String("to-datetime", "", "the first record from this `time` on, such as 2020-09-02T03:32:31.298; UTC unless it names a zone")
	flags.String("to-offset", "", "this `offset`")
	flags.String("shift-by", "", "this `many` offsets on, or back if negative")
	flags.String("by-duration", "", "the first record since this `long` ago, such as P2DT3H4M, PT20S or 90m")
	var all []string
	for _, strategy := range groups.Strategies() {
		all = append(all, string(strategy))
	}
	if command.MarkFlagsMutuallyExclusive(all...); required {
		command.MarkFlagsOneRequired(all...)
	}
	return func(fields map[string]any) map[string]any {
		for _, name := range all {
			switch flag := command.Flag(name); {
			case flag.Changed && flag.Value.Type() == "string":
				fields["strategy"], fields["value"] = name, flag.Value.String()
			case flag.Value.String() == "true":
				fields["strategy"] = name
			}
		}
		return fields
	}
}

func newGroupsBindCommand() *cobra.Command {
	command := &cobra.Command{Use: "bind GROUP TOPIC", Short: "Hold a group's place in a topic, from the earliest offset unless told otherwise", Args: cli.Names(2)}
	target := addTargetFlags(command, false)
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printGroup(ctx, remote, http.MethodPut, groupPath(args[0], "bindings", args[1]), target(map[string]any{}))
	})
}

func newGroupsUnbindCommand() *cobra.Command {
	command := &cobra.Command{Use: "unbind GROUP TOPIC", Short: "Forget a group's place in a topic", Args: cli.Names(2)}
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printGroup(ctx, remote, http.MethodDelete, groupPath(args[0], "bindings", args[1]), nil)
	})
}

func newGroupsResetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "reset GROUP", Short: "Move a group's offsets, also while its consumers run", Args: cli.Names(1),
		Example: "  penstock groups reset billing --topic invoices --shift-by -10 --dry-run\n  penstock groups reset billing --by-duration 90m",
	}
	command.Flags().String("topic", "", "the `topic` to move in; all of the group's if not given")
	command.Flags().Int32Slice("partitions", nil, "only these partitions, such as 0,2")
	command.Flags().Bool("dry-run", false, "show the new offsets, and change nothing")
	target := addTargetFlags(command, true)
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printMoves(ctx, remote, args[0], "reset", target(flagFields(command, "topic", "partitions", "dry-run")))
	})
}

func newGroupsSkipCommand() *cobra.Command {
	command := &cobra.Command{Use: "skip GROUP", Short: "Move a group past the record that blocks it", Args: cli.Names(1)}
	command.Flags().String("topic", "", "the record's `topic`, if the group has several")
	command.Flags().Int32("partition", 0, "the record's partition, if several have unread records")
	command.Flags().Int64("offset", 0, "skip only if the record has this offset")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printMoves(ctx, remote, args[0], "skip", flagFields(command, "topic", "partition", "offset"))
	})
}

func printMoves(ctx context.Context, remote *cli.Remote, group, route string, request map[string]any) error {
	body, err := remote.Send(ctx, http.MethodPost, groupPath(group, route), nil, request)
	if err != nil {
		return err
	}
	moves := cli.View[groups.Move]{
		Columns: []string{"TOPIC", "PARTITION", "PREVIOUS-OFFSET", "NEW-OFFSET"},
		Cells: func(m groups.Move) []string {
			return []string{m.Topic, fmt.Sprint(m.Partition), offsetText(m.From), fmt.Sprint(m.To)}
		},
	}
	var isNew, dryRun bool
	err = cli.PrintBody(remote, body, moves, func(answer *json.Decoder, each func(groups.Move) error) error {
		return cli.DecodeList(answer, "partitions", each, map[string]any{"new_group": &isNew, "dry_run": &dryRun})
	})
	switch {
	case err != nil || !isNew:
	case dryRun:
		remote.Remark("there is no group %q, so this would create it", group)
	default:
		remote.Remark("there was no group %q, so this created it; if the name is misspelt, penstock groups delete removes it", group)
	}
	return err
}
