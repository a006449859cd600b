package sow

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"penstock/feature/cli"
	"penstock/internal/wake"
)

const (
	// maxEventBytes holds the largest row, escaped.
	maxEventBytes = 256 << 20
	// maxSilence is several of the proxy's heartbeats.
	maxSilence     = time.Minute
	reconnectPause = 500 * time.Millisecond
)

func newSowWatchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "watch TABLE", Short: "Print a table's rows, and then every change", Args: oneTableOrPattern,
		Long: "Print a table's rows, and then every change, until interrupted. After a break it connects again and resumes.\n" +
			"With --limit it follows one page of a query, and gives each row's position.\n" +
			"With --output json each event is a line; --output values leaves out removals.",
		Example: `  penstock sow watch orders.sow --filter "/status = 'open'" --conflate 1s
  penstock sow watch orders.sow --order-by '/qty DESC' --limit 10`,
	}
	addReadFlags(command, "tables", "filter", "order-by", "select", "consistency")
	command.Flags().Uint("limit", 0, "follow a page of this many rows")
	command.Flags().Uint("offset", 0, "the page begins after this many rows")
	command.Flags().Bool("snapshot", true, "print the present rows first; --snapshot=false prints only changes")
	command.Flags().Bool("delta", false, "after a key's first value, print only what changes, as a merge patch")
	command.Flags().Duration("conflate", 0, "print only the last change to each key in this time")
	reconnect := command.Flags().Duration("reconnect", time.Minute, "after a break, try for this long to resume; 0 exits at once")
	return cli.WithRemote(command, func(_ context.Context, remote *cli.Remote, args []string) error {
		interrupted, release := cli.UntilInterrupted(command)
		defer release()
		w := &remoteWatch{remote: remote, path: tablesPath(args) + "/watch", query: cli.GivenFlags(command,
			"tables", "filter", "order-by", "limit", "offset", "select", "consistency", "snapshot", "delta", "conflate")}
		for giveUp := (time.Time{}); ; {
			again, err := w.read(interrupted)
			if w.caughtUp {
				giveUp = time.Now().Add(*reconnect)
			}
			if interrupted.Err() != nil {
				return nil
			} else if !again || !time.Now().Before(giveUp) {
				return err
			}
			if w.caughtUp {
				command.PrintErrf("%v; connecting again\n", err)
			}
			wake.Pause(interrupted, reconnectPause)
		}
	})
}

// remoteWatch prints one watch, over any number of connections.
type remoteWatch struct {
	remote *cli.Remote
	path   string
	query  url.Values
	// caughtUp is true once the present connection has given all that came before it.
	caughtUp bool
}

// read returns why a connection ended, and whether another may do better.
func (w *remoteWatch) read(ctx context.Context) (again bool, _ error) {
	w.caughtUp = false
	body, err := w.remote.Call(ctx, http.MethodGet, w.path, w.query)
	if err != nil {
		refusal, refused := errors.AsType[*cli.Refusal](err)
		return !refused || refusal.Status >= http.StatusInternalServerError, err
	}
	defer func() { _ = body.Close() }()
	w.remote.Patience, again = maxSilence, true
	out := bufio.NewWriter(w.remote.Out)
	err = readEvents(flushingReader{body, out}, func(name, id string, data []byte) error {
		if id != "" {
			w.query.Set("last_event_id", id)
		}
		if name == "" {
			return nil
		}
		var event watchEvent
		if err := json.Unmarshal(data, &event); err != nil {
			again = false
			return fmt.Errorf("the event %q is not Penstock's: %w", name, err)
		}
		w.caughtUp = w.caughtUp || name == "snapshot_end" || name == "resumed"
		if err := event.print(out, w.remote.Format, name, data); err != nil || name != "end" {
			return err
		}
		again = event.Reason == "slow" || event.Reason == "unavailable"
		return fmt.Errorf("the watch ended (%s): %s", event.Reason, event.Detail)
	})
	if failed := out.Flush(); failed != nil {
		return false, failed
	}
	return again, err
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
func readEvents(stream io.Reader, each func(name, id string, data []byte) error) error {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxEventBytes)
	var name, id, data string
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case field == "event":
			name = value
		case field == "id":
			id = value
		case field == "data":
			data = value
		case lines.Text() == "":
			if err := each(name, id, []byte(data)); err != nil {
				return err
			}
			name, id, data = "", "", ""
		}
	}
	return fmt.Errorf("the watch broke off: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

type watchEvent struct {
	tableRow
	Reason, Detail string
	From, Position *int
}

func (e *watchEvent) print(out io.Writer, format cli.OutputFormat, name string, data []byte) (err error) {
	switch hasValue := name == "record" || name == "update"; {
	case format == cli.FormatJSON:
		_, err = fmt.Fprintf(out, "{\"event\":%q,\"data\":%s}\n", name, data)
	case format == cli.FormatValues && hasValue:
		_, err = fmt.Fprintln(out, e.Text())
	case format != cli.FormatTable || name == "end":
	case hasValue || name == "remove":
		cells := slices.DeleteFunc([]string{name, e.place(), e.Table}, func(cell string) bool { return cell == "" })
		err = cli.WriteCells(out, append(cells, e.Key, cmp.Or(e.Reason, e.Text())))
	case name == "reset":
		err = cli.WriteCells(out, []string{name, e.Reason})
	default:
		err = cli.WriteCells(out, []string{name})
	}
	return err
}

// place is a row's position on a page, as "3", or as "5>3" if it has moved.
func (e *watchEvent) place() string {
	switch only := cmp.Or(e.Position, e.From); {
	case only == nil:
		return ""
	case e.From != nil && *e.From != *only:
		return fmt.Sprintf("%d>%d", *e.From, *only)
	default:
		return strconv.Itoa(*only)
	}
}
