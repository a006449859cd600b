package sow

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
	"penstock/sow/internal/tableset"
)

func newSowDeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "delete TABLE [KEY]", Short: "Delete the row of a key, or the rows that match a filter",
		Example: "  penstock sow delete orders.sow 7\n  penstock sow delete orders.sow --filter \"/status = 'void'\"",
		Args: func(command *cobra.Command, args []string) error {
			if filters := command.Flag("filter").Changed; filters && len(args) != 1 || !filters && len(args) != 2 {
				return errors.New("name a table, and give either a key or --filter")
			}
			return nil
		},
	}
	addReadFlags(command, "filter")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		path := tablesPath(args)
		if len(args) == 2 {
			path += cli.Path("keys", args[1])
		}
		return cli.PrintAnswer(ctx, remote, http.MethodDelete, path, cli.GivenFlags(command, "filter"), cli.CountView("deleted"), cli.DecodeItem[map[string]int])
	})
}

func newSowCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create TABLE", Short: "Define a table or a view on every proxy, or change one that was defined so", Args: cobra.ExactArgs(1),
		Example: `  penstock sow create orders.sow --source orders --key /id
  penstock sow create orders.open --source orders.sow --filter "/status = 'open'"
  penstock sow create by_region --source orders.sow --group-by /region --select region=/region --select 'orders=COUNT(*)'`,
	}
	var def define.Definition
	var join define.JoinDefinition
	flags := command.Flags()
	flags.StringVar((*string)(&def.Source), "source", "", "the topic, glob or table that it is made from; without it, TABLE is a compacted topic")
	flags.StringVar((*string)(&def.Format), "format", "", "json, avro or protobuf")
	flags.StringArrayVar(&def.Key, "key", nil, "an `expression` for the key; may be repeated")
	flags.StringVar((*string)(&def.KeyFormat), "key-format", "", "how the records' own keys are decoded: text, json, avro or protobuf")
	flags.StringVar(&def.Version, "version", "", "an update for which this `expression` is lower is ignored")
	flags.StringVar(&def.Filter, "filter", "", "keep only the rows for which this `expression` is true")
	flags.StringArrayVar(&def.GroupBy, "group-by", nil, "an `expression` to group by; may be repeated")
	columns := flags.StringArray("select", nil, "a field of each row, as `NAME=EXPRESSION`; may be repeated")
	flags.StringVar(&join.Table, "join", "", "the `table` whose row is added to each row")
	flags.StringArrayVar(&join.Key, "join-key", nil, "an `expression` for the key in that table; may be repeated")
	flags.StringVar(&join.As, "join-as", "", "the `field` that gets that row")
	flags.DurationVar(&def.TTL, "ttl", 0, "how long a row lives after its last update")
	flags.DurationVar(&def.Conflate, "conflate", 0, "write only the last change to each key in this time")
	flags.DurationVar(&def.History, "history", 0, "how far back queries may look")
	flags.Int64Var(&def.MaxMemoryBytes, "max-memory-bytes", 0, "the memory at which the table stops; 1 GiB if not given")
	command.MarkFlagsRequiredTogether("join", "join-key", "join-as")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		if flags.Changed("join") {
			def.Joins = define.JoinDefinitions{join}
		}
		for _, column := range *columns {
			name, expression, whole := strings.Cut(column, "=")
			if !whole {
				return cli.Usagef("--select %q is not NAME=EXPRESSION, such as id=/id", column)
			}
			def.Select = append(def.Select, setting.Pair{Key: strings.TrimSpace(name), Value: expression})
		}
		body, err := remote.Send(ctx, http.MethodPut, tablesPath(args)+"/definition", nil, def)
		if err != nil {
			return err
		}
		return cli.PrintBody(remote, body, tableStatusView(), cli.DecodeItem[tableset.Status])
	})
}

func newSowDropCommand() *cobra.Command {
	command := &cobra.Command{Use: "drop TABLE", Short: "Forget a table that was defined at run time; its topics stay", Args: cobra.ExactArgs(1)}
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return cli.PrintAnswer(ctx, remote, http.MethodDelete, tablesPath(args)+"/definition", nil, cli.NameView("dropped"), cli.DecodeItem[map[string]string])
	})
}

func newSowRebuildCommand() *cobra.Command {
	command := &cobra.Command{Use: "rebuild TABLE", Short: "Make a table's rows afresh from its source", Args: cobra.ExactArgs(1)}
	command.Flags().Bool("accept-loss", false, "go on although the source no longer has all of its records")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return cli.PrintAnswer(ctx, remote, http.MethodPost, tablesPath(args)+"/rebuild", cli.GivenFlags(command, "accept-loss"), tableStatusView(), cli.DecodeItem[tableset.Status])
	})
}
