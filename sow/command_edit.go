package sow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/setting"
	"penstock/sow/internal/define"
	"penstock/sow/internal/maintain/draft"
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
	flags := command.Flags()
	flags.StringVar((*string)(&def.Source), "source", "", "the topic, glob or table that it is made from; without it, TABLE is a compacted topic")
	flags.StringVar((*string)(&def.Format), "format", "", "json, avro or protobuf")
	flags.StringArrayVar(&def.Key, "key", nil, "an `expression` for the key; may be repeated")
	flags.StringVar((*string)(&def.KeyFormat), "key-format", "", "how the records' own keys are decoded: text, json, avro or protobuf")
	flags.StringVar(&def.Version, "version", "", "an update for which this `expression` is lower is ignored")
	flags.StringVar(&def.Filter, "filter", "", "keep only the rows for which this `expression` is true")
	flags.StringArrayVar(&def.GroupBy, "group-by", nil, "an `expression` to group by; may be repeated")
	columns := flags.StringArray("select", nil, "a field of each row, as `NAME=EXPRESSION`; may be repeated")
	addJoinFlags(command, &def.Joins)
	flags.DurationVar(&def.TTL, "ttl", 0, "how long a row lives after its last update")
	flags.DurationVar(&def.Conflate, "conflate", 0, "write only the last change to each key in this time")
	flags.DurationVar(&def.History, "history", 0, "how far back queries may look")
	flags.Int64Var(&def.MaxMemoryBytes, "max-memory-bytes", 0, "the memory at which the table stops; 1 GiB if not given")
	flags.StringArrayVar(&def.Index, "index", nil, "an `expression` to keep an index on; may be repeated")
	flags.StringVar((*string)(&def.Storage), "storage", "", "memory or disk")
	dryRun := addDryRunFlag(command)
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		for _, column := range *columns {
			name, expression, whole := strings.Cut(column, "=")
			if !whole {
				return cli.Usagef("--select %q is not NAME=EXPRESSION, such as id=/id", column)
			}
			def.Select = append(def.Select, setting.Pair{Key: strings.TrimSpace(name), Value: expression})
		}
		return printChange(remote, *dryRun, func() (io.ReadCloser, error) {
			return remote.Send(ctx, http.MethodPut, tablesPath(args)+"/definition", cli.GivenFlags(command, "dry-run"), def)
		})
	})
}

// addJoinFlags has each --join after the first begin another join.
func addJoinFlags(command *cobra.Command, joins *define.JoinDefinitions) {
	add := func(name, usage string, set func(last *define.JoinDefinition, text string)) {
		command.Flags().Func(name, usage, func(text string) error {
			if len(*joins) == 0 || name == "join" && (*joins)[len(*joins)-1].Table != "" {
				*joins = append(*joins, define.JoinDefinition{})
			}
			set(&(*joins)[len(*joins)-1], text)
			return nil
		})
	}
	add("join", "the `table` whose row is added to each row; may be repeated, each time followed by its --join-key and --join-as",
		func(last *define.JoinDefinition, table string) { last.Table = table })
	add("join-key", "an `expression` for the key in that table; may be repeated", func(last *define.JoinDefinition, part string) { last.Key = append(last.Key, part) })
	add("join-as", "the `field` that gets that row", func(last *define.JoinDefinition, field string) { last.As = field })
	command.MarkFlagsRequiredTogether("join", "join-key", "join-as")
}

func addDryRunFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("dry-run", false, "change nothing, and count the rows that would be added, changed, removed and lost")
}

// printChange makes a call, and prints the table's status, or the counts of a dry run.
func printChange(remote *cli.Remote, dryRun bool, call func() (io.ReadCloser, error)) error {
	if dryRun {
		remote.Patience = maxPreviewTime
	}
	body, err := call()
	if err != nil {
		return err
	} else if !dryRun {
		return cli.PrintBody(remote, body, tableStatusView(), cli.DecodeItem[shownStatus])
	}
	return cli.PrintBody(remote, body, cli.View[draft.Counts]{
		Columns: []string{"ROWS", "ADDED", "CHANGED", "REMOVED", "LOST", "REJECTED"},
		Cells: func(c draft.Counts) []string {
			return strings.Fields(fmt.Sprint(c.Rows, c.Added, c.Changed, c.Removed, c.Lost, c.Rejected))
		},
	}, cli.DecodeItem[draft.Counts])
}

func newSowDropCommand() *cobra.Command {
	command := &cobra.Command{Use: "drop TABLE", Short: "Forget a table that was defined at run time; its topics stay", Args: cobra.ExactArgs(1)}
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return cli.PrintAnswer(ctx, remote, http.MethodDelete, tablesPath(args)+"/definition", nil, cli.NameView("dropped"), cli.DecodeItem[map[string]string])
	})
}

func newSowRebuildCommand() *cobra.Command {
	command := &cobra.Command{Use: "rebuild TABLE", Short: "Make a table's rows afresh, and write those that differ", Args: cobra.ExactArgs(1)}
	command.Flags().Bool("accept-loss", false, "go on although that loses rows whose records the source no longer has")
	dryRun := addDryRunFlag(command)
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printChange(remote, *dryRun, func() (io.ReadCloser, error) {
			return remote.Call(ctx, http.MethodPost, tablesPath(args)+"/rebuild", cli.GivenFlags(command, "accept-loss", "dry-run"))
		})
	})
}
