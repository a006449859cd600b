package sow

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/recordjson"
	"penstock/sow/internal/query"
)

func newSowCommand() *cobra.Command {
	return cli.NewGroup("sow", "Query, watch and manage tables: the last value of each key",
		newSowListCommand(),
		newSowQueryCommand(),
		newSowGetCommand(),
		newSowWatchCommand(),
		newSowDeleteCommand(),
		newSowCreateCommand(),
		newSowDropCommand(),
		newSowRebuildCommand(),
	)
}

func newSowListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the tables and their state", Args: cobra.NoArgs}
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, _ []string) error {
		return cli.PrintList(ctx, remote, cli.Path("v1", "sow"), nil, "tables", tableStatusView())
	})
}

func tableStatusView() cli.View[shownStatus] {
	return cli.View[shownStatus]{
		Columns: []string{"TABLE", "SOURCE", "KEY", "STATE", "ROWS", "BYTES", "OUTDATED", "TIES", "UNMATCHED", "REASON"},
		Cells: func(t shownStatus) []string {
			var rows, bytes, outdated, ties, unmatched string
			if t.Rows != nil && t.MemoryBytes != nil {
				rows, bytes = strconv.Itoa(*t.Rows), strconv.FormatInt(*t.MemoryBytes, 10)
			}
			if t.Counts != nil {
				outdated, ties, unmatched = strconv.FormatInt(t.Outdated, 10), strconv.FormatInt(t.Ties, 10), strconv.FormatInt(t.Unmatched, 10)
			}
			return []string{
				t.Name, t.Source, strings.Join(t.Key, ", "), t.State,
				rows, bytes, outdated, ties, unmatched, t.Reason,
			}
		},
	}
}

func newSowQueryCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "query TABLE", Short: "Print a table's rows, in the order of their keys unless told otherwise", Args: oneTableOrPattern,
		Example: `  penstock sow query orders.sow --filter "/status = 'open'" --order-by '/qty DESC' --limit 10
  penstock sow query prices --at -5m --output values
  penstock sow query --tables '^orders\.' --select /id`,
	}
	addReadFlags(command, "tables", "filter", "order-by", "select", "at", "consistency")
	command.Flags().Uint("limit", 0, "print at most this many rows")
	command.Flags().Uint("offset", 0, "skip this many rows")
	command.Flags().String("after", "", "go on after the row of this `key`, or from the next of an answer")
	explains := command.Flags().Bool("explain", false, "print how the rows would be found, in place of them")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		query := cli.GivenFlags(command, "tables", "filter", "order-by", "select", "at", "consistency", "limit", "offset", "after", "explain")
		if *explains {
			return cli.PrintList(ctx, remote, tablesPath(args), query, "plans", planView())
		}
		return cli.PrintList(ctx, remote, tablesPath(args), query, "records", tableRowView(len(args) == 0))
	})
}

func planView() cli.View[query.Explanation] {
	return cli.View[query.Explanation]{
		Columns: []string{"TABLE", "ACCESS", "PLAN"},
		Cells:   func(e query.Explanation) []string { return []string{e.Table, e.Access, e.Summary} },
	}
}

func newSowGetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "get TABLE KEY", Short: "Print the row of one key", Args: cobra.ExactArgs(2),
		Example: "  penstock sow get orders.sow 7\n  penstock sow get stock '[\"oslo\",42]' --output values",
	}
	flags := []string{"select", "at", "consistency"}
	addReadFlags(command, flags...)
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return cli.PrintItem(ctx, remote, cli.Path("v1", "sow", args[0], "keys", args[1]), cli.GivenFlags(command, flags...), tableRowView(false))
	})
}

func addReadFlags(command *cobra.Command, names ...string) {
	usage := map[string]string{
		"tables":      "in place of TABLE, all whose names match this `regexp`",
		"filter":      "only the rows for which this `expression` is true",
		"order-by":    "sort by these `expressions`, such as '/price DESC, /id'",
		"select":      "only these `fields`, such as '/id, /price * /qty AS total'",
		"at":          "as of this `time`: RFC 3339, milliseconds since 1970, or one before now such as -5m",
		"consistency": "current, the default, waits for earlier writes; local takes what the proxy has",
	}
	for _, name := range names {
		command.Flags().String(name, "", usage[name])
	}
}

func oneTableOrPattern(command *cobra.Command, args []string) error {
	if searches := command.Flag("tables").Changed; searches && len(args) > 0 || !searches && len(args) != 1 {
		return errors.New("name one table, or give --tables")
	}
	return nil
}

func tablesPath(args []string) string {
	if len(args) == 0 {
		return cli.Path("v1", "sow-search")
	}
	return cli.Path("v1", "sow", args[0])
}

type tableRow struct {
	Table string `json:"table"`
	recordjson.Shown
}

func tableRowView(withTable bool) cli.View[tableRow] {
	first := 1
	if withTable {
		first = 0
	}
	return cli.View[tableRow]{
		Columns: []string{"TABLE", "KEY", "PARTITION", "OFFSET", "TIMESTAMP", "VALUE"}[first:],
		Cells: func(r tableRow) []string {
			return []string{r.Table, r.Key, strconv.Itoa(r.Partition), strconv.FormatInt(r.Offset, 10), r.Timestamp, r.Text()}[first:]
		},
		Value: tableRow.Text,
	}
}
