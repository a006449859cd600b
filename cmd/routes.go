package cmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"penstock/policy/route"
)

func newRoutesCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the routes with their lag, their counts by rule and their last error", Args: cobra.NoArgs}
	return newCommandGroup("routes", "Show how the routes are doing", withRemote(list, listRoutes))
}

func listRoutes(ctx context.Context, api *remote, _ []string) error {
	return printList(ctx, api, apiPath("v1", "routes"), nil, "routes", view[route.Status]{
		columns: []string{"ROUTE", "SOURCE", "LAG", "ROUTED", "UNMATCHED", "DISCARDED", "IGNORED", "ROLLED-BACK", "LAST-ERROR"},
		cells: func(s route.Status) []string {
			var routed []string
			for _, rule := range s.Rules {
				routed = append(routed, fmt.Sprint(rule.Name, "=", rule.Routed))
			}
			if s.Error == "" && s.LastError != nil {
				s.Error = s.LastError.Message
			}
			return []string{
				s.Name, s.Source, fmt.Sprint(s.Lag), strings.Join(routed, ","),
				fmt.Sprint(s.Unmatched), fmt.Sprint(s.Discarded), fmt.Sprint(s.Ignored), fmt.Sprint(s.RolledBack), orDash(s.Error),
			}
		},
	})
}
