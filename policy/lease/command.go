package lease

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/policy/lease/internal/leasing"
	"penstock/policy/lease/internal/stored"
)

func newLeasesCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the leases, their holders and their waiters", Args: cobra.NoArgs}
	revoke := &cobra.Command{
		Use: "revoke TOPIC [PARTITION]", Short: "Take leases from their holders, and print what was taken", Args: cobra.RangeArgs(1, 2),
		Long: "Take a partition's lease, or all of a topic's, from the holder. Its writes fail with POLICY_VIOLATION\n" +
			"until it has been disconnected for the rule's lockout. Any other producer may take the lease at once.",
		Example: "  penstock leases revoke ledger\n  penstock leases revoke ledger 3",
	}
	return cli.NewGroup("leases", "Show or change who may write to each leased partition", cli.WithRemote(list, listLeases), cli.WithRemote(revoke, revokeLeases))
}

func listLeases(ctx context.Context, remote *cli.Remote, _ []string) error {
	return cli.PrintList(ctx, remote, cli.Path("v1", "leases"), nil, "leases", leaseView())
}

func revokeLeases(ctx context.Context, remote *cli.Remote, args []string) error {
	for _, arg := range args {
		if arg == "" {
			return cli.Usagef("the topic and the partition must not be empty")
		}
	}
	path := cli.Path(append([]string{"v1", "leases"}, args...)...)
	return cli.PrintAnswer(ctx, remote, http.MethodDelete, path, nil, leaseView(), func(answer *json.Decoder, each func(leasing.Status) error) error {
		return cli.DecodeList(answer, "revoked", each, nil)
	})
}

func leaseView() cli.View[leasing.Status] {
	return cli.View[leasing.Status]{
		Columns: []string{"TOPIC", "PARTITION", "STATE", "GENERATION", "WAITERS", "HOLDER"},
		Cells: func(l leasing.Status) []string {
			partition, state := fmt.Sprint(l.Partition), l.State
			if l.Partition == stored.WholeTopic {
				partition = "all"
			}
			if l.Trial {
				state += " (trial)"
			}
			return []string{l.Topic, partition, state, fmt.Sprint(l.Generation), fmt.Sprint(len(l.Waiters)), l.Holder}
		},
	}
}
