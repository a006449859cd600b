package group

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/groups"
	"penstock/policy/group/internal/directory"
)

func newGroupsCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the consumer groups", Args: cobra.NoArgs}
	return cli.NewGroup("groups", "Show and control consumer groups and subscriptions",
		cli.WithRemote(list, func(ctx context.Context, remote *cli.Remote, _ []string) error {
			return cli.PrintList(ctx, remote, cli.Path("v1", "groups"), nil, "groups", summaryView())
		}),
		newGroupCall("describe", "Show a group's members, offsets and lag", http.MethodGet),
		newGroupsCreateCommand(), newGroupsDeleteCommand(), newGroupsBindCommand(), newGroupsUnbindCommand(),
		newGroupsResetCommand(), newGroupsSkipCommand(),
		newGroupCall("pause", "Take the partitions from a group's consumers, which keep running", http.MethodPost, "pause"),
		newGroupCall("resume", "Let a paused group carry on", http.MethodPost, "resume"),
	)
}

func newGroupCall(name, summary, method string, route ...string) *cobra.Command {
	command := &cobra.Command{Use: name + " GROUP", Short: summary, Args: cli.Names(1)}
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		return printGroup(ctx, remote, method, groupPath(args[0], route...), nil)
	})
}

func groupPath(group string, rest ...string) string {
	return cli.Path(append([]string{"v1", "groups", group}, rest...)...)
}

func summaryView() cli.View[directory.Summary] {
	return cli.View[directory.Summary]{
		Columns: []string{"GROUP", "TYPE", "STATE", "MEMBERS", "TOPICS"},
		Cells: func(s directory.Summary) []string {
			return []string{s.Group, typeText(string(s.Type), s.Protocol), stateText(s.State, s.Paused), fmt.Sprint(s.Members), cli.OrDash(strings.Join(s.Topics, ","))}
		},
	}
}

// typeText names the protocols whose groups can have no subscription type.
func typeText(kind, protocol string) string {
	if protocol == groups.Streams || protocol == groups.Share {
		return protocol
	}
	return cli.OrDash(kind)
}

func stateText(state string, paused bool) string {
	if paused {
		return "Paused"
	}
	return state
}

func offsetText(offset *int64) string {
	if offset == nil {
		return "-"
	}
	return fmt.Sprint(*offset)
}

// shownGroup leaves the rule as it came, since the config's types do not read JSON.
type shownGroup struct {
	directory.Description
	Subscription struct {
		QueueTopic string `json:"queue_topic"`
	} `json:"subscription"`
}

// printGroup prints a description. Its rows are the partitions, and in the table
// format the rest stands above them.
func printGroup(ctx context.Context, remote *cli.Remote, method, path string, document any) error {
	body, err := remote.Send(ctx, method, path, nil, document)
	if err != nil {
		return err
	}
	partitions := cli.View[groups.Partition]{
		Columns: []string{"TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "MEMBER"},
		Cells: func(p groups.Partition) []string {
			return []string{p.Topic, fmt.Sprint(p.Partition), offsetText(p.CurrentOffset), fmt.Sprint(p.LogEndOffset), offsetText(p.Lag), cli.OrDash(p.Member)}
		},
	}
	return cli.PrintBody(remote, body, partitions, func(answer *json.Decoder, each func(groups.Partition) error) error {
		var group shownGroup
		err := answer.Decode(&group)
		if err == nil && remote.Format == cli.FormatTable {
			err = group.printHead(remote.Out)
		}
		for _, partition := range group.Partitions {
			if err == nil {
				err = each(partition)
			}
		}
		return err
	})
}

func (g shownGroup) printHead(out io.Writer) error {
	lines := []string{fmt.Sprintf("group %s, type %s, state %s", g.Group, typeText(string(g.Type), g.Protocol), stateText(g.State, g.Paused))}
	if f := g.Backlog; f != nil {
		lines = append(lines, "queue topic "+g.Subscription.QueueTopic, fmt.Sprintf("backlog %d, in flight %d, retrying %d, dead letters %d, oldest %.0fs",
			f.Unsent, f.InFlight, f.Retrying, f.DeadLetters, f.OldestAge))
	}
	if len(g.Bindings) > 0 {
		lines = append(lines, "bound to "+strings.Join(g.Bindings, ", "))
	}
	for _, m := range g.Members {
		line := fmt.Sprintf("member %s, client id %s", m.ID, cli.OrDash(m.Client))
		if m.Role != "" {
			line += ", " + m.Role
		}
		for _, topic := range slices.Sorted(maps.Keys(m.Assignment)) {
			line += fmt.Sprintf(", %d of %s", len(m.Assignment[topic]), topic)
		}
		lines = append(lines, line)
	}
	for _, w := range g.Warnings {
		lines = append(lines, fmt.Sprintf("warning: partition %d of %s: %s", w.Partition, w.Topic, w.Message))
	}
	if g.Problem != "" {
		lines = append(lines, "problem: "+g.Problem)
	}
	for _, line := range append(lines, "") {
		if _, err := fmt.Fprintln(out, cli.Printable(line)); err != nil {
			return err
		}
	}
	return nil
}
