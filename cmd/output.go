package cmd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"penstock/internal/setting"
)

type outputFormat string

const (
	formatTable  outputFormat = "table"  // aligned columns under a heading
	formatJSON   outputFormat = "json"   // the API's answer, as it came
	formatValues outputFormat = "values" // a line for each item, and no heading
)

// rowsAlignedTogether bounds what a table holds back in order to align it.
const rowsAlignedTogether = 1000

func parseOutputFormat(text string) (outputFormat, error) {
	format := outputFormat(text)
	err := setting.Choose("--output", &format, formatTable, formatJSON, formatValues)
	return format, err
}

// view says how items of type T look in the table and values formats.
type view[T any] struct {
	columns []string
	cells   func(T) []string
	// value is an item's line in the values format, written as it is. If nil,
	// the line is the cells with tabs between them.
	value func(T) string
}

// printList prints the list in one field of the API's answer, as it arrives.
func printList[T any](ctx context.Context, api *remote, path string, query url.Values, field string, v view[T]) error {
	return printAnswer(ctx, api, http.MethodGet, path, query, v, func(answer *json.Decoder, each func(T) error) error {
		return decodeList(answer, field, each, nil)
	})
}

// printItem prints an answer that is a single item.
func printItem[T any](ctx context.Context, api *remote, path string, query url.Values, v view[T]) error {
	return printAnswer(ctx, api, http.MethodGet, path, query, v, decodeItem[T])
}

func printAnswer[T any](ctx context.Context, api *remote, method, path string, query url.Values, v view[T],
	decode func(*json.Decoder, func(T) error) error,
) error {
	body, err := api.call(ctx, method, path, query)
	if err != nil {
		return err
	}
	return printBody(api, body, v, decode)
}

// printBody prints an answer, and closes it.
func printBody[T any](api *remote, body io.ReadCloser, v view[T], decode func(*json.Decoder, func(T) error) error) (err error) {
	defer func() { _ = body.Close() }()
	if api.format == formatJSON {
		// Decoding beside the copy tells a whole answer from a part, or from a web page.
		err = decode(json.NewDecoder(io.TeeReader(body, api.out)), func(T) error { return nil })
		if err == nil {
			_, err = io.Copy(api.out, body)
		}
	} else {
		rows := newRowWriter(api.out, api.format, v)
		err = errors.Join(decode(json.NewDecoder(body), rows.write), rows.flush())
	}
	if err != nil {
		return fmt.Errorf("the output is incomplete: %w", err)
	}
	return nil
}

// remark says on standard error what the table and values formats leave out of an answer.
func (r *remote) remark(format string, args ...any) {
	if r.format != formatJSON {
		_, _ = fmt.Fprintln(r.errOut, "penstock:", printable(fmt.Sprintf(format, args...))) // there is nowhere else to report to
	}
}

func decodeItem[T any](answer *json.Decoder, each func(T) error) error {
	var item T
	if err := answer.Decode(&item); err != nil {
		return err
	}
	return each(item)
}

// decodeList also decodes the fields that others names, into the pointers that it has for them.
func decodeList[T any](answer *json.Decoder, field string, each func(T) error, others map[string]any) error {
	if err := expectToken(answer, '{'); err != nil {
		return err
	}
	found := false
	for answer.More() {
		token, err := answer.Token()
		if err != nil {
			return err
		}
		switch name, _ := token.(string); {
		case name == field:
			found, err = true, decodeItems(answer, each)
		case others[name] != nil:
			err = answer.Decode(others[name])
		default:
			err = answer.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("the answer has no %q list", field)
	}
	return expectToken(answer, '}')
}

func decodeItems[T any](answer *json.Decoder, each func(T) error) error {
	err := expectToken(answer, '[')
	for err == nil && answer.More() {
		err = decodeItem(answer, each)
	}
	if err != nil {
		return err
	}
	return expectToken(answer, ']')
}

func expectToken(answer *json.Decoder, want json.Delim) error {
	got, err := answer.Token()
	if err == nil && got != want {
		return fmt.Errorf("the answer has %v where %v belongs", got, want)
	}
	return err
}

// rowWriter prints items in the table or values format.
type rowWriter[T any] struct {
	view    view[T]
	out     *bufio.Writer
	aligned *tabwriter.Writer // nil in the values format
	count   int
}

func newRowWriter[T any](out io.Writer, format outputFormat, v view[T]) *rowWriter[T] {
	rows := &rowWriter[T]{view: v, out: bufio.NewWriter(out)}
	if format == formatTable {
		rows.aligned = tabwriter.NewWriter(rows.out, 0, 0, 2, ' ', 0)
		// A failed write sticks in the buffer, and flush reports it.
		_ = writeCells(rows.aligned, v.columns)
	}
	return rows
}

func (r *rowWriter[T]) write(item T) error {
	switch {
	case r.aligned != nil:
		if r.count++; r.count%rowsAlignedTogether == 0 {
			if err := r.aligned.Flush(); err != nil {
				return err
			}
		}
		return writeCells(r.aligned, r.view.cells(item))
	case r.view.value != nil:
		_, err := fmt.Fprintln(r.out, r.view.value(item))
		return err
	}
	return writeCells(r.out, r.view.cells(item))
}

func (r *rowWriter[T]) flush() error {
	if r.aligned != nil {
		if err := r.aligned.Flush(); err != nil {
			return err
		}
	}
	return r.out.Flush()
}

func writeCells(out io.Writer, cells []string) error {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = printable(cell)
	}
	_, err := fmt.Fprintln(out, strings.Join(shown, "\t"))
	return err
}

// printable escapes what would let a client's text move the cursor, recolour
// the terminal or forge a row.
func printable(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}
