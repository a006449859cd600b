package cmd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"penstock/sow"
)

func newSowCommand() *cobra.Command {
	return newCommandGroup("sow", "Query, watch and manage tables: the last value of each key",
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
	return withRemote(command, func(ctx context.Context, api *remote, _ []string) error {
		return printList(ctx, api, apiPath("v1", "sow"), nil, "tables", tableStatusView())
	})
}

func tableStatusView() view[sow.Status] {
	return view[sow.Status]{
		columns: []string{"TABLE", "SOURCE", "KEY", "STATE", "ROWS", "BYTES", "OUTDATED", "TIES", "UNMATCHED", "REASON"},
		cells: func(t sow.Status) []string {
			var outdated, ties, unmatched string
			if t.Counts != nil {
				outdated, ties, unmatched = strconv.FormatInt(t.Outdated, 10), strconv.FormatInt(t.Ties, 10), strconv.FormatInt(t.Unmatched, 10)
			}
			return []string{
				t.Name, t.Source, strings.Join(t.Key, ", "), t.State,
				strconv.Itoa(t.Rows), strconv.FormatInt(t.MemoryBytes, 10), outdated, ties, unmatched, t.Reason,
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
	return withRemote(command, func(ctx context.Context, api *remote, args []string) error {
		query := givenFlags(command, "tables", "filter", "order-by", "select", "at", "consistency", "limit", "offset")
		return printList(ctx, api, tablesPath(args), query, "records", tableRowView(len(args) == 0))
	})
}

func newSowGetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "get TABLE KEY", Short: "Print the row of one key", Args: cobra.ExactArgs(2),
		Example: "  penstock sow get orders.sow 7\n  penstock sow get stock '[\"oslo\",42]' --output values",
	}
	flags := []string{"select", "at", "consistency"}
	addReadFlags(command, flags...)
	return withRemote(command, func(ctx context.Context, api *remote, args []string) error {
		return printItem(ctx, api, apiPath("v1", "sow", args[0], "keys", args[1]), givenFlags(command, flags...), tableRowView(false))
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
		return apiPath("v1", "sow-search")
	}
	return apiPath("v1", "sow", args[0])
}

// givenFlags turns the flags that the user set into parameters of the same names.
func givenFlags(command *cobra.Command, names ...string) url.Values {
	query := url.Values{}
	for _, name := range names {
		if flag := command.Flag(name); flag.Changed {
			query.Set(strings.ReplaceAll(name, "-", "_"), flag.Value.String())
		}
	}
	return query
}

type tableRow struct {
	Table     string          `json:"table"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value"`
	Encoding  string          `json:"encoding"`
	Partition int             `json:"partition"`
	Offset    int64           `json:"offset"`
	Timestamp string          `json:"timestamp"`
}

func tableRowView(withTable bool) view[tableRow] {
	first := 1
	if withTable {
		first = 0
	}
	return view[tableRow]{
		columns: []string{"TABLE", "KEY", "PARTITION", "OFFSET", "TIMESTAMP", "VALUE"}[first:],
		cells: func(r tableRow) []string {
			return []string{r.Table, r.Key, strconv.Itoa(r.Partition), strconv.FormatInt(r.Offset, 10), r.Timestamp, r.text()}[first:]
		},
		value: tableRow.text,
	}
}

// text is JSON on one line, or the content of a text or base64 value.
func (r tableRow) text() string {
	var content string
	if r.Encoding != "json" && json.Unmarshal(r.Value, &content) == nil {
		return content
	}
	var line bytes.Buffer
	_ = json.Compact(&line, r.Value) // the decoder has checked it
	return line.String()
}
