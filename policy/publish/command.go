package publish

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/setting"
)

func newPublishCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "publish TOPIC", Short: "Write records from standard input, one a line", Args: cobra.ExactArgs(1),
		Long: "Write records from standard input, one a line, through the proxy's HTTP side.\n" +
			"Blank lines are skipped. A failure lists the lines that were and were not written.",
		Example: `  penstock publish orders --key-from /id < orders.jsonl
  echo '{"id":7,"status":"paid"}' | penstock publish orders --key-from /id --delta
  echo 'fig=3' | penstock publish prices --key-separator =`,
	}
	var format cli.LineFormat
	format.AddFlags(command)
	patience := command.Flags().Duration("timeout", 2*time.Minute, "how long to go on retrying lines that the proxy could not write just then")
	return cli.WithRemote(command, func(ctx context.Context, remote *cli.Remote, args []string) error {
		if err := errors.Join(setting.CheckTopic("TOPIC", args[0]), format.ReadFlags(command)); err != nil {
			return cli.Usage(err)
		}
		interrupted, release := cli.UntilInterrupted(command)
		defer release()
		u := upload{remote: remote, path: cli.Path("v1", "topics", args[0], "records"), patience: *patience, interrupted: interrupted.Done()}
		if err := u.run(ctx, cli.ReadBatches(interrupted, command.InOrStdin(), format.Record)); err != nil {
			return err
		}
		return cli.PrintCount(remote, "written", u.written)
	})
}
