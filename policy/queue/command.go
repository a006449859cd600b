package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/recordjson"
)

func newDeadLettersCommand() *cobra.Command {
	list := &cobra.Command{Use: "list GROUP", Short: "List a queue's dead letters, oldest first", Args: cli.Names(1)}
	list.Flags().Int("limit", 100, "the most to show, up to 1000")
	list.Flags().Int("from", 0, "begin at this `id`")
	redrive := &cobra.Command{Use: "redrive GROUP [ID...]", Short: "Put dead letters back into their own queue: those named, or all", Args: groupAndIDs}
	purge := &cobra.Command{Use: "purge GROUP [ID...]", Short: "Delete dead letters: those named, or all", Args: groupAndIDs}
	return cli.NewGroup("dead-letters", "Show, redrive or purge the records that a queue has given up on",
		cli.WithRemote(list, func(ctx context.Context, remote *cli.Remote, args []string) error {
			return listLetters(ctx, remote, args[0], cli.GivenFlags(list, "limit", "from"))
		}),
		cli.WithRemote(redrive, redriveLetters), cli.WithRemote(purge, purgeLetters),
	)
}

func groupAndIDs(_ *cobra.Command, args []string) error {
	if len(args) == 0 || slices.Contains(args, "") {
		return cli.Usagef("name a group, and then any ids; none may be empty")
	}
	return nil
}

func lettersPath(group string, rest ...string) string {
	return cli.Path(append([]string{"v1", "groups", group, "dead-letters"}, rest...)...)
}

func listLetters(ctx context.Context, remote *cli.Remote, group string, query url.Values) error {
	var next string
	err := cli.PrintAnswer(ctx, remote, http.MethodGet, lettersPath(group), query, letterView(), func(answer *json.Decoder, each func(deadLetter) error) error {
		return cli.DecodeList(answer, "dead_letters", each, map[string]any{"next": &next})
	})
	if err == nil && next != "" {
		remote.Remark("there are more dead letters; go on with --from %s", next)
	}
	return err
}

func redriveLetters(ctx context.Context, remote *cli.Remote, args []string) error {
	request := map[string][]string{}
	if len(args) > 1 {
		request["ids"] = args[1:]
	}
	body, err := remote.Send(ctx, http.MethodPost, lettersPath(args[0], "redrive"), nil, request)
	if err != nil {
		return err
	}
	return cli.PrintBody(remote, body, cli.CountView("redriven"), cli.DecodeItem[map[string]int])
}

func purgeLetters(ctx context.Context, remote *cli.Remote, args []string) error {
	query := url.Values{}
	if len(args) > 1 {
		query.Set("ids", strings.Join(args[1:], ","))
	}
	return cli.PrintAnswer(ctx, remote, http.MethodDelete, lettersPath(args[0]), query, cli.CountView("purged"), cli.DecodeItem[map[string]int])
}

type deadLetter struct {
	recordjson.Shown
	ID, Topic, Reason string
	Attempt           int
}

func letterView() cli.View[deadLetter] {
	return cli.View[deadLetter]{
		Columns: []string{"ID", "SOURCE", "ATTEMPTS", "REASON", "KEY", "VALUE"},
		Cells: func(l deadLetter) []string {
			return []string{l.ID, fmt.Sprintf("%s:%d:%d", l.Topic, l.Partition, l.Offset), fmt.Sprint(l.Attempt), l.Reason, l.Key, l.Text()}
		},
		Value: deadLetter.Text,
	}
}
