package cmd

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func newDeadLettersCommand() *cobra.Command {
	list := &cobra.Command{Use: "list GROUP", Short: "List a queue's dead letters, oldest first", Args: names(1)}
	list.Flags().Int("limit", 100, "the most to show, up to 1000")
	list.Flags().Int("from", 0, "begin at this `id`")
	redrive := &cobra.Command{Use: "redrive GROUP [ID...]", Short: "Put dead letters back into their own queue: those named, or all", Args: groupAndIDs}
	purge := &cobra.Command{Use: "purge GROUP [ID...]", Short: "Delete dead letters: those named, or all", Args: groupAndIDs}
	return newCommandGroup("dead-letters", "Show, redrive or purge the records that a queue has given up on",
		withRemote(list, func(ctx context.Context, api *remote, args []string) error {
			return listLetters(ctx, api, args[0], givenFlags(list, "limit", "from"))
		}),
		withRemote(redrive, redriveLetters), withRemote(purge, purgeLetters),
	)
}

func groupAndIDs(_ *cobra.Command, args []string) error {
	if len(args) == 0 || slices.Contains(args, "") {
		return usagef("name a group, and then any ids; none may be empty")
	}
	return nil
}

func listLetters(ctx context.Context, api *remote, group string, query url.Values) error {
	var next string
	err := printAnswer(ctx, api, http.MethodGet, groupPath(group, "dead-letters"), query, letterView(), func(answer *json.Decoder, each func(deadLetter) error) error {
		return decodeList(answer, "dead_letters", each, map[string]any{"next": &next})
	})
	if err == nil && next != "" {
		api.remark("there are more dead letters; go on with --from %s", next)
	}
	return err
}

func redriveLetters(ctx context.Context, api *remote, args []string) error {
	request := map[string][]string{}
	if len(args) > 1 {
		request["ids"] = args[1:]
	}
	body, err := api.send(ctx, http.MethodPost, groupPath(args[0], "dead-letters", "redrive"), nil, request)
	if err != nil {
		return err
	}
	return printBody(api, body, countView("redriven"), decodeItem[map[string]int])
}

func purgeLetters(ctx context.Context, api *remote, args []string) error {
	query := url.Values{}
	if len(args) > 1 {
		query.Set("ids", strings.Join(args[1:], ","))
	}
	return printAnswer(ctx, api, http.MethodDelete, groupPath(args[0], "dead-letters"), query, countView("purged"), decodeItem[map[string]int])
}

type deadLetter struct {
	tableRow
	ID, Topic, Reason string
	Attempt           int
}

func letterView() view[deadLetter] {
	return view[deadLetter]{
		columns: []string{"ID", "SOURCE", "ATTEMPTS", "REASON", "KEY", "VALUE"},
		cells: func(l deadLetter) []string {
			return []string{l.ID, fmt.Sprintf("%s:%d:%d", l.Topic, l.Partition, l.Offset), fmt.Sprint(l.Attempt), l.Reason, l.Key, l.text()}
		},
		value: func(l deadLetter) string { return tableRowView(false).value(l.tableRow) },
	}
}
