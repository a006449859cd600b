package cmd

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"penstock/policy/lease"
)

func newLeasesCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the leases, their holders and their waiters", Args: cobra.NoArgs}
	revoke := &cobra.Command{
		Use: "revoke TOPIC [PARTITION]", Short: "Take leases from their holders, and print what was taken", Args: cobra.RangeArgs(1, 2),
		Long: "Take a partition's lease, or all of a topic's, from the holder. Its writes fail with POLICY_VIOLATION\n" +
			"until it has been disconnected for the rule's lockout. Any other producer may take the lease at once.",
		Example: "  penstock leases revoke ledger\n  penstock leases revoke ledger 3",
	}
	return newCommandGroup("leases", "Show or change who may write to each leased partition", withRemote(list, listLeases), withRemote(revoke, revokeLeases))
}

func listLeases(ctx context.Context, api *remote, _ []string) error {
	return printList(ctx, api, apiPath("v1", "leases"), nil, "leases", leaseView())
}

func revokeLeases(ctx context.Context, api *remote, args []string) error {
	for _, arg := range args {
		if arg == "" {
			return usagef("the topic and the partition must not be empty")
		}
	}
	path := apiPath(append([]string{"v1", "leases"}, args...)...)
	return printAnswer(ctx, api, http.MethodDelete, path, nil, leaseView(), func(answer *json.Decoder, each func(lease.Lease) error) error {
		return decodeList(answer, "revoked", each, nil)
	})
}

func leaseView() view[lease.Lease] {
	return view[lease.Lease]{
		columns: []string{"TOPIC", "PARTITION", "STATE", "GENERATION", "WAITERS", "HOLDER"},
		cells: func(l lease.Lease) []string {
			partition, state := fmt.Sprint(l.Partition), l.State
			if l.Partition == lease.AllPartitions {
				partition = "all"
			}
			if l.Trial {
				state += " (trial)"
			}
			return []string{l.Topic, partition, state, fmt.Sprint(l.Generation), fmt.Sprint(len(l.Waiters)), l.Holder}
		},
	}
}
