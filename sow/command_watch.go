package sow

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
)

const (
	// maxEventBytes holds the largest row, escaped.
	maxEventBytes = 256 << 20
	// maxSilence is several of the proxy's heartbeats.
	maxSilence = time.Minute
)

func newSowWatchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "watch TABLE", Short: "Print a table's rows, and then every change", Args: oneTableOrPattern,
		Long: "Print a table's rows, and then every change, until interrupted.\n" +
			"With --output json each event is a line; --output values leaves out removals.",
		Example: `  penstock sow watch orders.sow --filter "/status = 'open'" --conflate 1s`,
	}
	addReadFlags(command, "tables", "filter", "select", "consistency")
	command.Flags().Bool("snapshot", true, "print the present rows first; --snapshot=false prints only changes")
	command.Flags().Bool("delta", false, "after a key's first value, print only what changes, as a merge patch")
	command.Flags().Duration("conflate", 0, "print only the last change to each key in this time")
	return cli.WithRemote(command, func(_ context.Context, remote *cli.Remote, args []string) error {
		interrupted, release := cli.UntilInterrupted(command)
		defer release()
		query := cli.GivenFlags(command, "tables", "filter", "select", "consistency", "snapshot", "delta", "conflate")
		body, err := remote.Call(interrupted, http.MethodGet, tablesPath(args)+"/watch", query)
		if err == nil {
			defer func() { _ = body.Close() }()
			remote.Patience = maxSilence
			out := bufio.NewWriter(remote.Out)
			err = readEvents(flushingReader{body, out}, func(name string, data []byte) error {
				return printEvent(out, remote.Format, name, data)
			})
			err = cmp.Or(out.Flush(), err)
		}
		if interrupted.Err() != nil {
			return nil
		}
		return err
	})
}

// flushingReader flushes the output before it waits.
type flushingReader struct {
	in  io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(into []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.in.Read(into)
}

// readEvents returns why the stream ended, since a watch has no end of its own.
func readEvents(stream io.Reader, each func(name string, data []byte) error) error {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxEventBytes)
	var name, data string
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case field == "event":
			name = value
		case field == "data":
			data = value
		case lines.Text() == "" && name != "":
			if err := each(name, []byte(data)); err != nil {
				return err
			}
			name, data = "", ""
		}
	}
	return fmt.Errorf("the watch broke off: %w; start it again for a new snapshot", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

func printEvent(out io.Writer, format cli.OutputFormat, name string, data []byte) (err error) {
	var event struct {
		tableRow
		Reason, Detail string
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return fmt.Errorf("the event %q is not Penstock's: %w", name, err)
	}
	switch hasValue := name == "record" || name == "update"; {
	case format == cli.FormatJSON:
		_, err = fmt.Fprintf(out, "{\"event\":%q,\"data\":%s}\n", name, data)
	case format == cli.FormatValues && hasValue:
		_, err = fmt.Fprintln(out, event.Text())
	case format == cli.FormatTable && name == "snapshot_end":
		err = cli.WriteCells(out, []string{name})
	case format == cli.FormatTable && name != "end":
		cells := []string{name, event.Table, event.Key, cmp.Or(event.Reason, event.Text())}
		if event.Table == "" {
			cells = slices.Delete(cells, 1, 2)
		}
		err = cli.WriteCells(out, cells)
	}
	if name == "end" {
		return fmt.Errorf("the watch ended (%s): %s", event.Reason, event.Detail)
	}
	return err
}
