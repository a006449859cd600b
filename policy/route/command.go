package route

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
)

func newRoutesCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the routes with their lag, their counts by rule and their last error", Args: cobra.NoArgs}
	return cli.NewGroup("routes", "Show how the routes are doing", cli.WithRemote(list, listRoutes))
}

func listRoutes(ctx context.Context, remote *cli.Remote, _ []string) error {
	return cli.PrintList(ctx, remote, cli.Path("v1", "routes"), nil, "routes", cli.View[routeStatus]{
		Columns: []string{"ROUTE", "SOURCE", "LAG", "ROUTED", "UNMATCHED", "DISCARDED", "IGNORED", "ROLLED-BACK", "LAST-ERROR"},
		Cells: func(s routeStatus) []string {
			var routed []string
			for _, rule := range s.Rules {
				routed = append(routed, fmt.Sprint(rule.Name, "=", rule.Routed))
			}
			if s.Error == "" && s.LastError != nil {
				s.Error = s.LastError.Message
			}
			return []string{
				s.Name, s.Source, fmt.Sprint(s.Lag), strings.Join(routed, ","),
				fmt.Sprint(s.Unmatched), fmt.Sprint(s.Discarded), fmt.Sprint(s.Ignored), fmt.Sprint(s.RolledBack), cli.OrDash(s.Error),
			}
		},
	})
}
